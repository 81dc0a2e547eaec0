"""Options that several commands share are declared once, as the fields of a frozen dataclass.

A command takes a group as one parameter, and changes its defaults by giving that parameter a default::

    def fit(table: TableOptions, search: SearchOptions = TEN_SECONDS) -> None: ...
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_type_hints


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with one parameter for each field of each group."""
    parameters = inspect.signature(command, eval_str=True).parameters.values()
    groups = {each.name: each.annotation for each in parameters if dataclasses.is_dataclass(each.annotation)}
    flat = [part for each in parameters for part in (_fields(each) if each.name in groups else [each])]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        filled = {name: _fill(group, values) for name, group in groups.items()}
        command(**filled, **values)

    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def _fill(group: Any, values: dict[str, Any]) -> Any:
    return group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})


def _fields(group: inspect.Parameter) -> Iterator[inspect.Parameter]:
    defaults = group.annotation() if group.default is group.empty else group.default
    for name, annotation in get_type_hints(group.annotation, include_extras=True).items():
        yield inspect.Parameter(
            name, group.KEYWORD_ONLY, default=getattr(defaults, name), annotation=annotation
        )
