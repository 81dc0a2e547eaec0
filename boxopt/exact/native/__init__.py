"""The native exact solver: branch and bound, compiled with Numba. Each search has its own folder."""
