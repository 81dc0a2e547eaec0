"""The command line: each command parses its arguments, calls the library and shows what it returns.

A command imports heavy modules inside its function, so that `--help` stays quick. It reports bad input by
raising `BoxoptError`.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from boxopt import __version__
from boxopt.cli import applying, compare, experiment, fitting, inspecting
from boxopt.cli.parsing import ARGUMENTS, Command
from boxopt.cli.streams import prepare_streams, print_bytes, print_err, print_note
from boxopt.errors import BoxoptError, InputWarning
from boxopt.runtime.processes import cleaning_up_on_signals
from boxopt.runtime.text import printable

COMMANDS: list[Callable[..., None]] = [
    fitting.fit,
    fitting.tradeoff,
    fitting.alternatives,
    fitting.solve,
    fitting.fast,
    inspecting.inspect,
    applying.evaluate,
    applying.predict,
    applying.export,
    applying.plot,
    compare.compare,
    experiment.experiment,
    inspecting.solvers,
]

_HELP = """Learn a few readable rules for a rare event, and prove how good they are.

To see it work on a bundled example, run: boxopt solve"""
_MAX_HELP_WIDTH = 110
_EXIT_BAD_INPUT = 2
_EXIT_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    prepare_streams()
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    ARGUMENTS.set(tuple(arguments))
    try:
        with cleaning_up_on_signals(), _warnings_as_notes():
            return _run(arguments) or 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "boxopt"
        return _fail(f"{error.format_message()} (see {command} --help)")
    except BoxoptError as error:
        return _fail(str(error))
    except OSError as error:
        # Click prints the help itself, and its reader may have seen enough.
        if isinstance(error, BrokenPipeError) and not print_bytes(b"\n"):
            return 0
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory; use fewer rows, columns or boxes")
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    """Print boxopt's own warnings as notes, without the line of code that Python adds."""

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, InputWarning):
            print_note(str(message))
        else:
            usual(message, category, *where, **more)

    with warnings.catch_warnings():
        usual, warnings.showwarning = warnings.showwarning, show
        yield


def _fail(reason: str) -> int:
    print_err(f"Error: {printable(reason)}")
    return _EXIT_BAD_INPUT


class _Program(click.Group):
    """Only the command that runs has its options declared."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, listed, rest = super().resolve_command(ctx, args)
        return name, listed and listed.callback and Command(listed.callback), rest


def _run(arguments: list[str]) -> int | None:
    listed = [click.Command(each.__name__, callback=each, help=each.__doc__) for each in COMMANDS]
    program = click.version_option(__version__, message="%(prog)s %(version)s", help="Show the version.")(
        _Program(commands=listed, help=_HELP)
    )
    settings: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": _MAX_HELP_WIDTH}
    try:
        # Unlike `program.main`, this leaves Ctrl-C and a closed pipe to boxopt.
        with program.make_context("boxopt", arguments, **settings) as context:
            return program.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
