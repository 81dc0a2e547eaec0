"""The command line: each command parses its arguments, calls the library and shows what it returns.

A command imports heavy modules inside its function, so that `--help` stays quick. It reports bad input by
raising `BoxoptError`.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from boxopt import __version__
from boxopt.cli import applying, compare, experiment, fitting, inspecting
from boxopt.cli.parsing import ARGUMENTS, GroupedCommand, with_option_groups
from boxopt.cli.streams import prepare_streams, print_err, print_note, print_out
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
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "boxopt"
        return _fail(f"{error.format_message()} (see {command} --help)")
    except BoxoptError as error:
        return _fail(str(error))
    except OSError as error:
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


def _run(arguments: list[str]) -> int | None:
    # Plain help loads no Rich, and reads no markup in brackets.
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    # A named command runs as a program of its own: going through the group doubles the time of its --help.
    named = [command for command in COMMANDS if command.__name__ == arguments[0]]
    for command in named or COMMANDS:
        if command.__name__ in arguments:
            app.command(cls=GroupedCommand)(with_option_groups(command))
        else:
            # It will only be listed, and declaring every command's options is a third of --help's time.
            app.command(command.__name__, help=command.__doc__)(lambda: None)
    if not named:
        app.callback()(_program)
    return app(
        arguments[1:] if named else arguments,
        prog_name=f"boxopt {arguments[0]}" if named else "boxopt",
        standalone_mode=False,
        help_option_names=["-h", "--help"],
        max_content_width=_MAX_HELP_WIDTH,
    )


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_out(f"boxopt {__version__}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn a few readable rules for a rare event, and prove how good they are.

    To see it work on a bundled example, run: boxopt solve
    """
