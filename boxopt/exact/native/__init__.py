"""The native exact solver: a branch and bound on the positives, compiled with Numba."""
