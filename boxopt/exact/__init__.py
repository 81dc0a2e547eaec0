"""`solve`: its steps, its warm starts, and the backends that prove its answers."""

from boxopt.exact.api import solve

__all__ = ["solve"]
