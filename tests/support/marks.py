"""Marks for parametrised tests."""

import pytest


def slow_after(count, cases):
    """The cases, with all but the first few marked slow."""
    cases = list(cases)
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.slow) for case in cases[count:])]
