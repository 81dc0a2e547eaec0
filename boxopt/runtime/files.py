"""Checking paths, and writing files atomically so that a failure never damages an existing file."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from boxopt.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse a destination that cannot be written, before any long work is done for it."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a folder")
    if os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"cannot write {path}: it names a folder")
    if _is_device(target):
        return
    # Before Python 3.13, `Path.resolve` raises RuntimeError on a loop.
    if (real := Path(os.path.realpath(target))).is_symlink():
        raise InputError(f"cannot write {target}: it is a link that leads back to itself")
    folder = real.parent
    if not folder.is_dir():
        raise InputError(f"cannot write {target}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {target}: permission denied")


def check_outputs(
    outputs: Mapping[str, PathLike | None],
    inputs: Iterable[PathLike | None] = (),
    *,
    may_replace: Mapping[str, Iterable[PathLike | None]] | None = None,
) -> None:
    """Refuse, before any work, an output that cannot be written, or that is an input or another output.

    Each output is under the name of its option. An input of "-" is standard input. `may_replace` has more
    inputs, each under the one option that may write over it.
    """
    taken: dict[object, str] = {}
    inputs = list(inputs)
    for option, path in outputs.items():
        if path is None:
            continue
        if path in ("", "-"):
            raise InputError(f"{option} needs the name of a file, not {path!r}")
        check_writable(path)
        others = [each for name, paths in (may_replace or {}).items() if name != option for each in paths]
        identity = _file_identity(path) or os.path.normcase(os.path.realpath(path))
        sources = [*inputs, *others] if Path(path).is_file() else []
        if any(_file_identity(source) == identity for source in sources if source is not None):
            raise InputError(f"{option} {path} would overwrite this command's own input; choose another")
        if identity == _file_identity("/dev/stdout") and Path(path).is_file() and Path(path).stat().st_size:
            raise InputError(f"{option} {path} would replace the file that the output is being added to")
        if taken.setdefault(identity, option) != option:
            raise InputError(f"{taken[identity]} and {option} both name {path}; choose two files")


def _file_identity(path: PathLike) -> tuple[int, int] | None:
    """What all the names and links of a file share, or None if there is no such file."""
    with suppress(OSError, ValueError, AttributeError):
        found = os.fstat(sys.stdin.fileno()) if path == "-" else Path(path).stat()
        return found.st_dev, found.st_ino
    return None


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` only if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".boxopt-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        if _is_device(Path(path)):
            yield Path(path)
            return
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    except UnicodeEncodeError as error:
        raise InputError(f"cannot write {path}: {error.object[error.start]!r} is not valid text") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def resolve_path(folder: Path, name: str) -> Path:
    """Resolve a user's path against `folder`. Unlike `Path.expanduser`, this accepts ~old.csv."""
    return folder / os.path.expanduser(name)  # noqa: PTH111


def picture_format(path: PathLike) -> str:
    file_format = Path(str(path)).suffix.lower().removeprefix(".")
    if file_format not in ("png", "svg", "pdf"):
        raise InputError(f"cannot tell what kind of picture {path} should be; end it in .png, .svg or .pdf")
    return file_format


def _is_device(path: Path) -> bool:
    """Pipes and the like are written in place: renaming over one would destroy it."""
    return path.exists() and not path.is_file()
