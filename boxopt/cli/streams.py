"""Standard output and error, made safe against closed pipes and narrow encodings."""

import codecs
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from boxopt.errors import BoxoptError

_ASCII_FALLBACKS = {"≤": "<=", "≥": ">=", "×": "x", "·": "*", "−": "-", "─": "-"}


def prepare_streams() -> None:
    """Fall back to ASCII for what a stream cannot encode, so that printing a rule never fails."""
    codecs.register_error("boxopt-ascii", _ascii_fallback)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="boxopt-ascii")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def print_out(text: str) -> None:
    try:
        _write(sys.stdout, text + "\n")
    except BrokenPipeError:
        pass  # The reader has seen enough, as with `| head`.
    except OSError as error:
        raise BoxoptError(f"cannot write to standard output: {error.strerror}") from error


def print_err(text: str) -> None:
    """Print progress, a note or an error. A closed standard error does not stop the work."""
    with suppress(OSError):
        _write(sys.stderr, text + "\n")


def print_note(text: str) -> None:
    print_err(f"Note: {one_line(text)}")


def one_line(text: object) -> str:
    """Escape control codes. `conditions.printable` is imported only if needed, since it loads pandas."""
    if str(text).isprintable():
        return str(text)
    from boxopt.conditions import printable

    return printable(text)


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Python flushes once more as it exits, and would report the same failure as a crash.
        devnull = os.open(os.devnull, os.O_WRONLY)
        os.dup2(devnull, stream.fileno())
        os.close(devnull)
        raise


def _ascii_fallback(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    unencodable = error.object[error.start : error.end]
    return "".join(_ASCII_FALLBACKS.get(char) or ascii(char)[1:-1] for char in unencodable), error.end
