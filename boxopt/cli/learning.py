"""The steps that the commands which learn rules share: reading the problem, estimating, and writing out."""

import csv
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from click.exceptions import Exit

from boxopt.boxes import Boxes, all_definitions, check_mentions, public_words
from boxopt.cli.options import (
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    FileOptions,
    OutputOptions,
    RequirementOptions,
    ValidationOptions,
)
from boxopt.cli.parsing import ARGUMENTS
from boxopt.cli.progress import monitoring
from boxopt.cli.streams import print_blocks, print_err, print_json, print_note, print_saved
from boxopt.conditions import LevelSet
from boxopt.errors import InputError
from boxopt.expressions import definitions_from_flags
from boxopt.features import Kind, doubt_warnings, find_name, normalise_name
from boxopt.output.document import Block, Facts, Text, to_terminal
from boxopt.output.evaluation import held_out_sentence
from boxopt.output.problems import problem_facts
from boxopt.output.results import describe_result
from boxopt.problem import Problem
from boxopt.result import Result
from boxopt.runtime import defaults
from boxopt.runtime.files import write_text
from boxopt.runtime.text import printable, without_cells
from boxopt.solving.cautions import data_warnings
from boxopt.tables.levels import LevelMatcher
from boxopt.tables.store import Wanted
from boxopt.tables.table import listed
from boxopt.tables.training import load_training
from boxopt.validation.estimates import HeldOut
from boxopt.validation.folds import Folds
from boxopt.validation.matching import open_for_model
from boxopt.validation.splits import check_oldest_first, checked_scheme
from boxopt.validation.validating import all_warnings, on_test_file

_EXIT_NO_MODEL = 1
_SECRET = re.compile(r"(?i)^((?:--option=)?\w*(?:secret|password|token|key|accessid|licenseid)\w*=).*")


@dataclass(frozen=True)
class LoadedProblem:
    """A problem, the name of its source, the notes from reading it, and how to hold rows out."""

    problem: Problem
    source: str
    notes: tuple[str, ...]
    shared_notes: tuple[str, ...]
    """The notes for JSON and reports, which quote no cells."""
    for_analyst: bool
    split: Mapping[str, Any]
    """The `time` and the `group`, as `validate` takes them."""
    folds: Folds
    on_test_file: Callable[[Boxes], HeldOut] | None = None


def load_input(
    data: str | None,
    file: FileOptions,
    columns: ColumnOptions,
    conditions: ConditionOptions,
    costs: CostOptions,
    requirements: RequirementOptions | None = None,
    validation: ValidationOptions | None = None,
    warm_start: object = None,
    *,
    for_analyst: bool = False,
) -> LoadedProblem:
    requirements, validation = requirements or RequirementOptions(), validation or ValidationOptions()
    condition_types = conditions.types(defaults.CONDITION_TYPES if for_analyst else "basic")
    kept = None if requirements.keep is None else Boxes.load(requirements.keep)
    start = Boxes.load(warm_start) if isinstance(warm_start, Path) else None
    derive = all_definitions(definitions_from_flags(columns.derive), kept, start)
    # These columns are read beside the features.
    wanted: dict[str, tuple[str | None, Kind | None]] = {
        "--split-time": (validation.split_time, None),
        "--split-group": (validation.split_group, "category"),
        "--amount": (costs.amount, "number"),
    }
    aside = {flag: Wanted(name, kind) for flag, (name, kind) in wanted.items() if name is not None}
    dropped = columns.drop or []
    left_out = dict.fromkeys(dropped, "--drop")
    left_out |= {column.name: flag for flag, column in aside.items() if flag != "--amount"}
    # A column that an option names is meant to be used as it is.
    named = [*(requirements.ignore or ()), *(requirements.only_above or ()), *(requirements.only_below or ())]
    tested = [] if kept is None else [kept.features[at] for at in kept.used_features]
    named += [str(feature.name) for feature in tested if feature.kind == "number"]
    raw = {normalise_name(feature.name) for feature in tested if not feature.definition}
    for name, flag in left_out.items():
        if normalise_name(name) in raw:
            raise InputError(f"a rule to keep uses the column {name!r}, which {flag} leaves out of the rules")
    table = load_training(
        data,
        style=file.style(),
        aside=aside,
        unscreened=named,
        if_readable=dropped if validation.split_order else (),
        **vars(columns) | {"drop": list(left_out), "derive": derive},
    )
    if kept is not None:
        check_mentions(kept, [*table.X.columns, *derive])
    if (times := table.aside.get("--split-time")) is None:
        X = _with_ordered_levels(table.X, conditions.order or ())
    else:
        # Periods such as months are text, so the column of times may need an order too.
        X = _with_ordered_levels(table.X.assign(**{times.name: times.array}), conditions.order or ())
        times = X[times.name] if times.name in table.X else X.pop(times.name)
    given: dict[str, Any] = vars(costs) | vars(requirements) | {"keep": kept, "derive": derive}
    given |= {"amount": table.aside.get("--amount"), "ignore": [*(requirements.ignore or ()), *table.ignore]}
    problem = Problem(
        X,
        table.y,
        sample_weight=table.weights,
        counts=table.counts,
        positive=table.positive,
        condition_types=condition_types,
        **{name: value for name, value in given.items() if value is not None},
    )
    on_kept = () if kept is None else _kept_rule_notes(problem, kept)
    public = [*(column.name for column in table.columns), *public_words(problem.make_boxes())]
    notes = (*table.notes, *on_kept)
    shared = (*(without_cells(each, public) for each in table.notes), *on_kept)
    split = {"time": True if validation.split_order else times, "group": table.aside.get("--split-group")}
    # What would make the estimate fail is refused before the search.
    if validation.split_order:
        columns_read = {**table.X, **{name: table.aside[name] for name in dropped if name in table.aside}}
        check_oldest_first(
            {name: each.to_numpy() for name, each in columns_read.items() if each.dtype.kind == "M"}
        )
    folds = Folds(problem, scheme=checked_scheme(problem, **split))
    loaded = LoadedProblem(problem, table.source, notes, shared, for_analyst, split, folds)
    if validation.test is None:
        return loaded
    with open_for_model(validation.test, problem.make_boxes(), file.style()) as reader:
        if reader.target_at is None:
            reader.table.position(str(problem.labels.target), "--test")
    measures: dict[str, Any] = {"weight": columns.weight, "counts": columns.counts, "amount": costs.amount}
    test = partial(on_test_file, source=validation.test, style=file.style(), **measures)
    return replace(loaded, on_test_file=test)


def _kept_rule_notes(problem: Problem, kept: Boxes) -> list[str]:
    """Signs that rules to keep were meant for another table, or misspell a level."""
    notes = []
    theirs, ours = kept.labels.positive, problem.labels.positive
    if kept.labels.target is not None and str(theirs) != str(ours):
        notes.append(f"The kept rules predict {theirs!r}, but here they flag {ours!r}.")
    for part in (condition for box in problem.keep for condition in box if isinstance(condition, LevelSet)):
        feature, column = problem.features[part.feature], problem.X[:, part.feature]
        notes += [
            f"No row has the level {level!r} in column {feature.name!r}, which a kept rule names."
            for level in part.levels
            if feature.levels.index(level) not in column
        ]
    return list(dict.fromkeys(notes))


def _with_ordered_levels(X: pd.DataFrame, orders: Sequence[str]) -> pd.DataFrame:
    """The table with an ordered `Categorical` for each ``COL=a,b,c``."""
    X, done = X.copy(deep=False), set()
    for order in orders:
        name, levels = _split_order(order, list(X.columns))
        if name in done:
            raise InputError(f"--order names the column {name!r} twice; list its levels once")
        done.add(name)
        X[name] = _ordered(name, X[name], levels)
    return X


def _split_order(order: str, names: list[str]) -> tuple[str, list[str]]:
    """A name or a level may hold "=" too, so the name is the shortest start that is a column's."""
    cuts = [at for at, character in enumerate(order) if character == "="]
    if not cuts:
        raise InputError(f"--order needs a column and its levels, as COL=low,medium,high, not {order!r}")
    for at in cuts:
        if (position := find_name(order[:at], names)) is not None:
            # A list may be pasted over several lines. Levels match whatever their spacing.
            line = " ".join(order[at + 1 :].split())
            return names[position], next(csv.reader([line], skipinitialspace=True))
    raise InputError(f"there is no feature {order[: cuts[0]]!r} for --order; there are {listed(names)}")


def _ordered(name: str, column: pd.Series, given: list[str]) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        raise InputError(
            f"column {name!r} holds numbers or dates, which have an order already; "
            f"for another, add --category {name!r}"
        )
    known = column.cat.categories.tolist()
    matcher = LevelMatcher(known)
    levels = []
    for text in given:
        position = matcher.find(text)
        if position is None:
            hint = "; put a level that has a comma in double quotes" * any("," in str(each) for each in known)
            raise InputError(
                f"column {name!r} has no level {text!r} for --order; it has {listed(known)}{hint}"
            )
        if known[position] in levels:
            raise InputError(f"--order lists the level {text!r} of {name!r} twice")
        levels.append(known[position])
    if left_out := [level for level in known if level not in levels]:
        raise InputError(f"--order leaves out {listed(left_out)} of column {name!r}; list every level")
    return column.cat.reorder_categories(levels, ordered=True)


def print_problem(
    loaded: LoadedProblem,
    as_json: bool,
    formulation: str | None = None,
    more: Mapping[str, str] | None = None,
) -> None:
    """Describe the problem before the search, so that a user sees a wrong target at once.

    For an analyst, the notes from reading, such as the columns left out as IDs, are part of the report.
    """
    facts, for_analyst = problem_facts(loaded.problem, loaded.source), loaded.for_analyst
    if for_analyst:
        del facts["Loss"]
    elif defaults.is_custom(formulation):
        facts["Loss"] += ", unless the formulation has its own objective"
    blocks = [Facts({**facts, **(more or {}), "Note": loaded.notes if for_analyst else ()})]
    if as_json:
        print_err(to_terminal(blocks, sys.stderr))
    else:
        print_blocks(blocks)
    for note in () if for_analyst else loaded.notes:
        print_note(note)


def estimated(
    estimate: Callable[[], list[HeldOut]],
    n_models: int,
    folds: int,
    was_interrupted: bool,
    seconds: float = 0,
) -> list[HeldOut]:
    """Whatever stops the estimate must not cost the user the search, which has taken `seconds`."""
    missing = "the search was interrupted"
    if not was_interrupted:
        try:
            with monitoring(f"cross-validating ({folds} folds)", for_analyst=True) as monitor:
                monitor.begin(seconds)
                return estimate()
        except KeyboardInterrupt:
            missing = "it was interrupted"
        except MemoryError:
            missing = "it ran out of memory"
    return [HeldOut(n_asked=folds, missing=missing)] * n_models


def held_out_json(held_out: HeldOut | None) -> dict[str, Any] | None:
    return None if held_out is None else held_out.to_dict() | {"method": held_out_sentence(held_out)}


def write_result(
    loaded: LoadedProblem,
    result: Result,
    output: OutputOptions,
    report_file: str | None = None,
    held_out: HeldOut | None = None,
) -> None:
    """Save the model, and print it even if saving fails."""
    problem, answer, notes = loaded.problem, dict[str, Any](), loaded.shared_notes
    if for_analyst := loaded.for_analyst:
        warnings = list(all_warnings(problem, result.boxes, held_out))
        answer, notes = {"held_out": held_out_json(held_out), "warnings": warnings}, (*warnings, *notes)
    else:
        warnings = doubt_warnings(problem.features, result.boxes.used_features if result.boxes else ())
    result = replace(result, notes=notes + result.notes)
    try:
        if output.out is not None and result.boxes is not None:
            result.boxes.save(output.out)
    finally:
        if output.json:
            print_json(result.to_dict() | answer)
        else:
            blocks = describe_result(result, problem, held_out, warnings, for_analyst=for_analyst)
            print_blocks(blocks, after_gap=True)
    if output.out is not None:
        outcome = "Nothing was written to" if result.boxes is None else "Saved the model to"
        print_err(f"{outcome} {printable(output.out)}")
    if report_file is not None:
        from boxopt.output.report import report_page

        origin = {"source": loaded.source, "command": _shareable_command()}
        page = report_page(problem, result, held_out, warnings, for_analyst=for_analyst, **origin)
        write_text(report_file, page)
        print_saved("the report", report_file)
    if result.boxes is None:
        raise Exit(_EXIT_NO_MODEL)


def write_models(
    loaded: LoadedProblem,
    models: Sequence[Boxes],
    folder: str | None,
    shown: dict[str, Any] | Callable[[Sequence[str]], list[Block]],
    notes: Sequence[str],
    estimates: Sequence[HeldOut] = (),
) -> None:
    """Save the models, and print them even if saving fails. `shown` is JSON, or describes them."""
    shared = data_warnings(loaded.problem, models)
    warnings = shared + [
        f"Model {number}: {warning}"
        for number, held_out in enumerate(estimates, start=1)
        for warning in held_out.warnings
        if warning not in shared
    ]
    try:
        if folder is not None and models:
            Path(folder).mkdir(exist_ok=True)
            for number, boxes in enumerate(models, start=1):
                boxes.save(Path(folder, f"model-{number}.json"))
            print_saved("each model N", Path(folder, "model-N.json"))
    finally:
        if isinstance(shown, dict):
            print_json(shown | {"warnings": warnings, "notes": [*warnings, *loaded.shared_notes, *notes]})
        else:
            hint = [Text("To save the models, add --out-dir DIR.")] if models and folder is None else []
            print_blocks([*shown(warnings), *hint], after_gap=True)
    if not models:
        raise Exit(_EXIT_NO_MODEL)


def _shareable_command() -> str:
    """A report is passed on, so this has none of the author's folders, and no solver's licence."""
    return shlex.join(["boxopt", *(_SECRET.sub(r"\1...", _without_folder(word)) for word in ARGUMENTS.get())])


def _without_folder(word: str) -> str:
    flag, sign, value = word.partition("=") if word.startswith("--") else ("", "", word)
    # Unlike pathlib's, these take any text without raising.
    folder, name = os.path.split(os.path.expanduser(value))  # noqa: PTH111
    return flag + sign + name if os.path.isdir(folder) else word  # noqa: PTH112
