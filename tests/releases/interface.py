"""Describe the public interface of the boxopt that is imported, as plain values."""

import contextlib
import dataclasses
import enum
import inspect
import io
import json
import re
from importlib import import_module

from boxopt.cli import main

MODULES = ["boxopt", "boxopt.experiments", "boxopt.formulations", "boxopt.solvers", "boxopt.testing"]
TABLE = "table.csv --target state --drop weight"
# Run in a copy of a release's folder. Each has --json added.
JSON_COMMANDS = {
    "fit": f"fit {TABLE} --boxes 1 --folds 2 --time-limit 60",
    "tradeoff": f"tradeoff {TABLE} --boxes 1 --time-limit 60",
    "solve": f"solve {TABLE} --boxes 1 --solver highs",
    "fast": f"fast {TABLE} --boxes 1",
    "compare": f"compare {TABLE} --boxes 1 --warm-start fast",
    "experiment": "experiment spec.toml --out json-results --jobs 1",
    "experiment --dry-run": "experiment spec.toml --dry-run",
    "evaluate": "evaluate model.json table.csv",
    "solvers": "solvers",
}


def python_names():
    """For each public name and each public member of a class, its parameters, or None if it has none."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            found[path] = _parameters(value)
            if inspect.isclass(value):
                found |= {f"{path}.{member}": _parameters(each) for member, each in _members(value).items()}
    return found


def commands():
    return re.findall(r"^  (\w+) ", _printed(["--help"]).partition("Commands:")[2], flags=re.MULTILINE)


def flags(command):
    options = _printed([command, "--help"]).partition("Options:")[2]
    declarations = re.findall(r"^  (-\S+(?:(?:,| /) -\S+)*)", options, flags=re.MULTILINE)
    return sorted(flag for each in declarations for flag in re.findall(r"--?\w[\w-]*", each))


def json_keys(command):
    """Every path to a key in what the command prints, such as ``trajectory[].loss``."""
    return sorted(set(_paths(json.loads(_printed([*JSON_COMMANDS[command].split(), "--json"])))))


def _members(kind):
    members = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("boxopt"):
            members |= {name: getattr(kind, name, None) for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        members |= {field.name: None for field in dataclasses.fields(kind)}
    hooks = ("_repr_html_", "__iter__")
    # scikit-learn writes the set_*_request methods.
    return {
        name: member
        for name, member in members.items()
        if name in hooks or not (name.startswith("_") or name.endswith("_request"))
    }


def _parameters(value):
    is_own = str(getattr(value, "__module__", "")).startswith("boxopt")
    is_plain_class = inspect.isclass(value) and not issubclass(value, Exception | enum.Enum)
    if not (is_own and (inspect.isroutine(value) or is_plain_class)):
        return None
    return [
        {"name": each.name, "kind": each.kind.name, "default": _default(each.default)}
        for each in inspect.signature(value).parameters.values()
    ]


def _default(value):
    return None if value is inspect.Parameter.empty else repr(value)


def _printed(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(arguments) == 0, arguments
    return printed.getvalue()


def _paths(value, prefix=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            yield from _paths(inner, f"{prefix}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, f"{prefix.removesuffix('.')}[].")
