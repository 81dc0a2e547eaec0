"""Polishing: a local search on the true loss, compiled with Numba."""
