"""Lists of short models from the native search: the best of each size, and those near the best."""
