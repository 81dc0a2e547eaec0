"""Reading numbers from the command line, so that a bad one is refused before any work is done."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer


def number(
    *, whole: bool = False, above_zero: bool = False, maximum: float = math.inf, word: str | None = None
) -> Callable[[Any], Any]:
    """A parser for a finite number that is not negative, or else for `word`."""
    if math.isfinite(maximum):
        span = f"from 0 to {maximum}"
    elif above_zero:
        span = "of 1 or more" if whole else "above 0"
    else:
        span = "of 0 or more"
    wanted = f"a {'whole ' if whole else ''}number {span}" + (f", or {word}" if word else "")

    def parse(given: Any) -> Any:
        text = str(given).strip()
        if text.lower() == word:
            return word
        try:
            value = int(text) if whole else float(text)
            if 0 <= value <= maximum and math.isfinite(value) and (value > 0 or not above_zero):
                return value
        except (ValueError, OverflowError):
            pass
        raise typer.BadParameter(f"give {wanted}, not {text!r}")

    return parse


def choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise typer.BadParameter(f"give {', '.join(words[:-1])} or {words[-1]}, not {text!r}")
        return text.lower()

    return parse


def choice_or_file(*words: str) -> Callable[[str], str | Path]:
    def parse(text: str) -> str | Path:
        if text.lower() in words:
            return text.lower()
        # Unlike pathlib's, this takes any text without raising.
        if not os.path.exists(text):  # noqa: PTH110
            raise typer.BadParameter(
                f"give {', '.join(words[:-1])} or {words[-1]}, or a model file, not {text!r}"
            )
        return Path(text)

    return parse
