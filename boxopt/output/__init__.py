"""Models and results as text, HTML, plots and exports."""
