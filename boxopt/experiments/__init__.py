"""Comparisons and experiments."""
