"""Exact Boxes on a MILP solver: build a formulation, compile it, solve it, and check what comes back."""
