"""Declaring options, reading their values before any work is done, and listing them in the help.

Options that several commands share are declared once, as the fields of a frozen dataclass. A command takes
such a group as one parameter, and changes its defaults by giving that parameter a default::

    def fit(table: TableOptions, search: SearchOptions = TEN_SECONDS) -> None: ...
"""

import contextlib
import dataclasses
import inspect
import math
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args

import click

# The arguments of the running command, which a report quotes.
ARGUMENTS: ContextVar[tuple[str, ...]] = ContextVar("arguments", default=())


def option(
    text: str,
    metavar: str | None = None,
    parser: Any = None,
    *,
    purpose: str,
    default: Any = None,
    flag: str = "",
) -> Any:
    """Declare an option, as the default of a command's parameter or of a group's field.

    The help lists it under its `purpose`. With no `metavar` it takes no value. A `Sequence` may be repeated,
    and a default of `MISSING` makes it required. ``time_limit`` is ``--time-limit``, unless it has a `flag`.
    """
    settings = {"metavar": metavar, "type": parser, "show_default": True} if metavar else {"is_flag": True}
    return dataclasses.field(
        default=default, metadata={"purpose": purpose, "flag": flag, "help": text, **settings}
    )


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Command(click.Command):
    """A function as a command. An argument is annotated with its name in the help."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._purposes, self._groups = function, dict[str | None, str](), dict[str, Any]()
        super().__init__(function.__name__, callback=self._run, help=function.__doc__)
        for name, each in inspect.signature(function).parameters.items():
            if dataclasses.is_dataclass(each.annotation):
                self._groups[name] = each.annotation
                defaults = self._groups[name]() if each.default is each.empty else each.default
                for field in dataclasses.fields(defaults):
                    self._add_option(field.name, field.type, getattr(defaults, field.name), **field.metadata)
            elif isinstance(each.default, dataclasses.Field):
                self._add_option(name, each.annotation, each.default.default, **each.default.metadata)
            else:
                is_required, shown = each.default is each.empty, get_args(each.annotation)[1]
                self.params.append(
                    click.Argument([name], is_required, metavar=shown if is_required else f"[{shown}]")
                )

    def _add_option(
        self, name: str, kind: Any, default: Any, purpose: str, flag: str, **settings: Any
    ) -> None:
        self._purposes[name] = purpose
        settings |= {"required": True} if default is dataclasses.MISSING else {"default": default}
        is_list = Sequence[str] in get_args(kind)
        self.params.append(click.Option([flag or flag_of(name), name], multiple=is_list, **settings))

    def _run(self, **given: Any) -> None:
        values = {
            name: list(each) or None if isinstance(each, tuple) else each for name, each in given.items()
        }
        for name, group in self._groups.items():
            own = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**own)
        self._function(**values)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """A section for each purpose, in the order of the function's parameters."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(self._purposes.get(parameter.name, "Help"), []).append(record)
        for purpose, records in sections.items():
            with formatter.section(purpose):
                formatter.write_dl(records)


def number(
    *, whole: bool = False, above_zero: bool = False, maximum: float = math.inf, word: str | None = None
) -> Callable[[Any], Any]:
    """A parser for a finite number that is not negative, or else for `word`."""
    span = ("of 1 or more" if whole else "above 0") if above_zero else _span(maximum)
    wanted = f"a {'whole ' if whole else ''}number {span}" + (f", or {word}" if word else "")
    return _parser(wanted, int if whole else float, maximum, above_zero, word)


def share(*, maximum: float = 1) -> Callable[[Any], float]:
    def read(text: str) -> float:
        # In decimal, so that 33.3% is the very float that 0.333 is.
        return float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))

    return _parser(f"a share {_span(maximum)}, such as 0.3 or 30%", read, maximum)


def _span(maximum: float) -> str:
    return f"from 0 to {maximum}" if math.isfinite(maximum) else "of 0 or more"


def _parser(
    wanted: str, read: Callable[[str], float], most: float, above_zero: bool = False, word: str | None = None
) -> Callable[[Any], Any]:
    def parse(given: Any) -> Any:
        text = str(given).strip()
        if text.lower() == word:
            return word
        with contextlib.suppress(ValueError, ArithmeticError):
            if 0 <= (value := read(text)) <= most and math.isfinite(value) and (value or not above_zero):
                return value
        raise click.BadParameter(f"give {wanted}, not {text!r}")

    return parse


one_or_more = number(whole=True, above_zero=True)


def share_or_count(text: str) -> float | None:
    """A plain number of 1 or more counts rows. So 100% cannot be 1, and is None: no limit."""
    if text.strip().endswith("%"):
        return value if (value := share()(text)) < 1 else None
    with contextlib.suppress(click.BadParameter):
        if (value := number()(text)) < 1 or value.is_integer():
            return value
    raise click.BadParameter(f"give a share, such as 0.05 or 5%, or a whole number of rows, not {text!r}")


def choice(*words: str, or_file: bool = False) -> Callable[[str], str | Path]:
    wanted = f"{', '.join(words[:-1])} or {words[-1]}" + ", or a model file" * or_file

    def parse(text: str) -> str | Path:
        if text.lower() in words:
            return text.lower()
        # Unlike pathlib's, this takes any text without raising.
        if or_file and os.path.exists(text):  # noqa: PTH110
            return Path(text)
        raise click.BadParameter(f"give {wanted}, not {text!r}")

    return parse
