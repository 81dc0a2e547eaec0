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
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

import click

# The arguments of the running command, which a report quotes.
ARGUMENTS: ContextVar[tuple[str, ...]] = ContextVar("arguments", default=())


class _Option(NamedTuple):
    names: str
    metavar: str | None
    text: str
    parser: Callable[[Any], Any] | None
    purpose: str


def option(names: str, metavar: str | None, text: str, parser: Any = None, *, purpose: str) -> Any:
    """The help lists it under its `purpose`. With no `metavar` it is a flag. A list may be repeated."""
    return _Option(names, metavar, text, parser, purpose)


class Command(click.Command):
    """A function as a command. An argument is annotated with its name in the help."""

    def __init__(self, function: Callable[..., None]) -> None:
        own = inspect.signature(function, eval_str=True).parameters.values()
        self._groups: dict[str, Any] = {
            each.name: each.annotation for each in own if dataclasses.is_dataclass(each.annotation)
        }
        self._function, self._purposes = function, dict[str | None, str]()
        flat = [part for each in own for part in (_fields(each) if each.name in self._groups else [each])]
        parameters = list(map(self._declared, flat))
        super().__init__(function.__name__, callback=self._run, params=parameters, help=function.__doc__)

    def _declared(self, parameter: inspect.Parameter) -> click.Parameter:
        name, (kind, given) = parameter.name, get_args(parameter.annotation)
        settings: dict[str, Any] = {"default": parameter.default}
        if parameter.default is parameter.empty:
            settings = {"required": True}
        if isinstance(given, str):
            return click.Argument(
                [name], metavar=given if "required" in settings else f"[{given}]", **settings
            )
        self._purposes[name] = given.purpose
        settings |= (
            {"is_flag": True} if given.metavar is None else {"type": given.parser, "show_default": True}
        )
        is_list = list[str] in get_args(kind)
        return click.Option(
            [given.names, name], metavar=given.metavar, help=given.text, multiple=is_list, **settings
        )

    def _run(self, **given: Any) -> None:
        values = {
            name: list(each) or None if isinstance(each, tuple) else each for name, each in given.items()
        }
        for name, group in self._groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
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


def _fields(group: inspect.Parameter) -> Iterator[inspect.Parameter]:
    defaults = group.annotation() if group.default is group.empty else group.default
    for name, annotation in get_type_hints(group.annotation, include_extras=True).items():
        yield inspect.Parameter(
            name, group.KEYWORD_ONLY, default=getattr(defaults, name), annotation=annotation
        )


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
        raise click.BadParameter(f"give {wanted}, not {text!r}")

    return parse


def share(*, maximum: float = 1) -> Callable[[Any], float]:
    """A parser for a share, written as 0.3 or as 30%."""
    span = f"from 0 to {maximum}" if math.isfinite(maximum) else "of 0 or more"

    def parse(given: Any) -> float:
        text = str(given).strip()
        try:
            # In decimal, so that 33.3% is the very float that 0.333 is.
            value = float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
            if 0 <= value <= maximum and math.isfinite(value):
                return value
        except ArithmeticError:
            pass
        raise click.BadParameter(f"give a share {span}, such as 0.3 or 30%, not {text!r}")

    return parse


def share_or_count(text: str) -> float | None:
    """A plain number of 1 or more counts rows. So 100% cannot be 1, and is None: no limit."""
    if text.strip().endswith("%"):
        return value if (value := share()(text)) < 1 else None
    with contextlib.suppress(click.BadParameter):
        if (value := number()(text)) < 1 or value.is_integer():
            return value
    raise click.BadParameter(f"give a share, such as 0.05 or 5%, or a whole number of rows, not {text!r}")


def choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise click.BadParameter(f"give {', '.join(words[:-1])} or {words[-1]}, not {text!r}")
        return text.lower()

    return parse


def choice_or_file(*words: str) -> Callable[[str], str | Path]:
    def parse(text: str) -> str | Path:
        if text.lower() in words:
            return text.lower()
        # Unlike pathlib's, this takes any text without raising.
        if not os.path.exists(text):  # noqa: PTH110
            raise click.BadParameter(
                f"give {', '.join(words[:-1])} or {words[-1]}, or a model file, not {text!r}"
            )
        return Path(text)

    return parse
