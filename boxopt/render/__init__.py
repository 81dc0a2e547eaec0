"""Output for models and results: plots, the HTML report, and exports to text, SQL and Python."""
