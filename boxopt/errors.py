"""The errors, whose messages are one line that a user can act on, and checks of common arguments."""

import math
import os
from contextlib import suppress
from numbers import Integral, Real


class BoxoptError(Exception):
    """The base class of boxopt's errors. The message is one line, with the cause and the remedy.

    Examples
    --------
    >>> from boxopt import Boxes, BoxoptError
    >>> try:
    ...     Boxes.from_dict({})
    ... except BoxoptError as error:
    ...     print(error)
    the model is not a boxopt model file
    """


class InputError(BoxoptError, ValueError):
    """The data, a file or an option is not usable. This is also a `ValueError`.

    Examples
    --------
    >>> from boxopt import InputError, Problem
    >>> try:
    ...     Problem([[1], [2]], [0, 0])
    ... except InputError as error:
    ...     print(error)
    there is only one class (0); rules need both positives and negatives
    """


class InputWarning(UserWarning):
    """The data was usable, but may not have been read as it was meant."""


class UnavailableError(BoxoptError):
    """An optional solver, licence, library or data set is absent here. An experiment skips what needs it."""


def checked_number(name: str, value: object, *, maximum: float = math.inf, positive: bool = False) -> float:
    """Return a finite number from 0 (exclusive if `positive`) to `maximum`, or raise `InputError`."""
    # A whole number can be too large for a float.
    with suppress(OverflowError):
        number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        if math.isfinite(number) and 0 <= number <= maximum and (number > 0 or not positive):
            return number
    wanted = "above 0" if positive else "of 0 or more"
    if math.isfinite(maximum):
        wanted = f"from 0 to {maximum:g}"
    raise InputError(f"{name} must be a finite number {wanted}, not {value!r}")


def checked_count(name: str, value: object, *, minimum: int = 0) -> int:
    """Return a whole number that is `minimum` or more, or raise `InputError`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum:
        return int(value)
    raise InputError(f"{name} must be a whole number of {minimum} or more, not {value!r}")


def is_auto(choice: object) -> bool:
    return isinstance(choice, str) and choice.strip().lower() == "auto"


def checked_boxes(boxes: object) -> int | None:
    """Return the maximum number of boxes, or None for "auto"."""
    return None if is_auto(boxes) else checked_count('the number of boxes, if not "auto",', boxes, minimum=1)


def checked_time_limit(seconds: object) -> float | None:
    """Return the time limit in seconds, or None if it is None or infinite."""
    if seconds is None or (isinstance(seconds, float) and seconds == math.inf):
        return None
    return checked_number("the time limit", seconds, positive=True)


def checked_digits(digits: object) -> int | None:
    """The significant digits to round thresholds to, or None to leave them."""
    return None if digits is None else checked_count("the number of digits", digits, minimum=1)


def checked_threads(threads: object) -> int:
    """Return the number of threads. None means all the cores that this process may use."""
    if threads is not None:
        return checked_count("the number of threads", threads, minimum=1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
