"""Standard output and error, made safe against closed pipes and narrow encodings."""

import codecs
import io
import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TextIO

from boxopt.errors import BoxoptError
from boxopt.runtime.text import printable

if TYPE_CHECKING:
    from boxopt.output.document import Block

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
    _write(sys.stdout, text + "\n")


def print_json(answer: Mapping[str, Any]) -> None:
    print_out(json.dumps(answer, allow_nan=False))


def print_blocks(blocks: Sequence["Block"], *, after_gap: bool = False) -> None:
    from boxopt.output.document import to_terminal

    print_out("\n" * after_gap + to_terminal(blocks))


def print_bytes(data: bytes) -> bool:
    """Write to standard output, whatever its encoding. False if the pipe is closed."""
    if sys.stdout is None:
        raise BoxoptError("standard output is closed; name a file with --out")
    return _write(sys.stdout.buffer, data)


def print_err(text: str) -> None:
    """Print progress, a note or an error. A closed standard error does not stop the work."""
    with suppress(BoxoptError, OSError):
        _write(sys.stderr, text + "\n")


def print_note(text: str) -> None:
    print_err(f"Note: {printable(text)}")


def print_saved(what: str, path: object) -> None:
    print_err(f"Saved {what} to {printable(path)}")


def _write(stream: IO[Any] | None, data: str | bytes) -> bool:
    if stream is None:
        return False
    try:
        stream.write(data)
        stream.flush()
    except OSError as error:
        # Python flushes once more as it exits, and would report the same failure as a crash.
        with Path(os.devnull).open("wb") as devnull:
            os.dup2(devnull.fileno(), stream.fileno())
        if isinstance(error, BrokenPipeError):
            return False  # The reader has seen enough, as with `| head`.
        raise BoxoptError(f"cannot write to standard output: {error.strerror}") from error
    return True


def _ascii_fallback(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    unencodable = error.object[error.start : error.end]
    return "".join(_ASCII_FALLBACKS.get(char) or ascii(char)[1:-1] for char in unencodable), error.end
