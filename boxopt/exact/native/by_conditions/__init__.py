"""The native search that branches on conditions: every model of one size, then of the next.

It suits short models on any number of rows. docs/native.md explains the bounds.
"""
