"""A branch and bound that branches on whether a box contains a positive.

`driver` schedules the passes, `parallel` runs one on several threads, and `tree` is the compiled search.
"""
