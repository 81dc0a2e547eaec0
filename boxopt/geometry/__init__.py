"""The rank grid, simplifying a model, and short thresholds."""
