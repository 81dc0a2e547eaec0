"""The arguments of the running command, for the report's provenance."""

import os
import re
import shlex
from contextvars import ContextVar

ARGUMENTS: ContextVar[tuple[str, ...]] = ContextVar("arguments", default=())
_SECRET = re.compile(r"(?i)^((?:--option=)?\w*(?:secret|password|token|key|accessid|licenseid)\w*=).*")


def shareable_command() -> str:
    """A report is passed on, so this has none of the author's folders, and no solver's licence."""
    return shlex.join(["boxopt", *(_SECRET.sub(r"\1...", _without_folder(word)) for word in ARGUMENTS.get())])


def _without_folder(word: str) -> str:
    flag, sign, value = word.partition("=") if word.startswith("--") else ("", "", word)
    # Unlike pathlib's, these take any text without raising.
    folder, name = os.path.split(os.path.expanduser(value))  # noqa: PTH111
    return flag + sign + name if os.path.isdir(folder) else word  # noqa: PTH112
