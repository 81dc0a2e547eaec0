"""Polishing short models: a local search on bitsets that swaps one condition for the best other.

It never exceeds a cap on conditions, so a full model can still move, and it honours side constraints.
"""
