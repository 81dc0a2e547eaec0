"""Standard output and error, made safe against closed pipes and narrow encodings."""

import codecs
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from boxopt.errors import BoxoptError

_SPELLINGS = {"≤": "<=", "≥": ">=", "×": "x", "·": "*", "−": "-", "─": "-"}


def prepare_streams() -> None:
    """Spell out what a stream's encoding lacks, so that no rule crashes the program or loses a sign."""
    codecs.register_error("boxopt-spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="boxopt-spell")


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
    """Progress, notes and errors. That nobody can read them is no reason to stop working."""
    with suppress(OSError):
        _write(sys.stderr, text + "\n")


def print_note(text: str) -> None:
    print_err(f"Note: {one_line(text)}")


def one_line(text: object) -> str:
    """`conditions.printable`, loaded only when it has work to do, since it brings pandas with it."""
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
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, stream.fileno())
        os.close(nowhere)
        raise


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(char) or ascii(char)[1:-1] for char in lacking), error.end
