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


class Option(NamedTuple):
    """The help lists it under its `purpose`. With no `metavar` it takes no value. A list may be repeated.

    A parameter ``time_limit`` is ``--time-limit``, unless it has another `flag`.
    """

    text: str
    metavar: str | None = None
    parser: Callable[[Any], Any] | None = None
    flag: str | None = None
    purpose: str = ""


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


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
        is_required = parameter.default is parameter.empty
        settings: dict[str, Any] = {"required": True} if is_required else {"default": parameter.default}
        if isinstance(given, str):
            return click.Argument([name], metavar=given if is_required else f"[{given}]", **settings)
        self._purposes[name] = given.purpose
        settings |= {"type": given.parser, "show_default": True} if given.metavar else {"is_flag": True}
        names, is_list = [given.flag or flag_of(name), name], list[str] in get_args(kind)
        return click.Option(names, metavar=given.metavar, help=given.text, multiple=is_list, **settings)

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


def _fields(group: inspect.Parameter) -> Iterator[inspect.Parameter]:
    defaults = group.annotation() if group.default is group.empty else group.default
    for name, annotation in get_type_hints(group.annotation, include_extras=True).items():
        yield group.replace(name=name, default=getattr(defaults, name), annotation=annotation)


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
