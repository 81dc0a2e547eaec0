"""The first and last steps of every command that learns a model: read the problem, write the result."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import typer

from boxopt.boxes import Boxes, check_mentions
from boxopt.cli.advice import advice
from boxopt.cli.fit_report import add_warnings
from boxopt.cli.invocation import shareable_command
from boxopt.cli.options import (
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    FileOptions,
    OutputOptions,
    RequirementOptions,
)
from boxopt.cli.ordering import with_ordered_levels
from boxopt.cli.streams import one_line, print_err, print_note, print_out
from boxopt.conditions import LevelSet
from boxopt.errors import InputError
from boxopt.features import normalise_name
from boxopt.output import tables, wording
from boxopt.output.evaluation import training_figures
from boxopt.output.facts import problem_facts
from boxopt.output.terminal import Page
from boxopt.problem import ConditionTypes, Problem
from boxopt.result import Result, Status
from boxopt.runtime.files import write_text
from boxopt.tables.training import Wanted, load_training
from boxopt.validation.doubts import rule_warnings
from boxopt.validation.estimates import HeldOut

_EXIT_NO_MODEL = 1
_VERDICT_STYLES = {Status.OPTIMAL: "green", Status.FEASIBLE: "yellow"}


@dataclass(frozen=True)
class LoadedProblem:
    """A problem, the name of its source, and the notes from reading it."""

    problem: Problem
    source: str
    notes: tuple[str, ...]
    aside: Mapping[str, Any] = field(default_factory=dict)
    """The columns that were read beside the features, by flag."""


def load_input(
    data: str | None,
    file: FileOptions,
    columns: ColumnOptions,
    conditions: ConditionOptions,
    costs: CostOptions,
    requirements: RequirementOptions | None = None,
    *,
    default_types: ConditionTypes = "basic",
    split_by: Mapping[str, Wanted] | None = None,
) -> LoadedProblem:
    """`split_by` has the columns that split the rows, by flag. They are left out of the features."""
    split_by = split_by or {}
    condition_types = conditions.types(default_types)
    kept = None if requirements is None or requirements.keep is None else Boxes.load(requirements.keep)
    table = load_training(
        data,
        target=columns.target,
        positive=columns.positive,
        drop=[*(columns.drop or ()), *(column.name for column in split_by.values())],
        weight=columns.weight,
        style=file.style(),
        aside={**split_by, **({} if costs.amount is None else {"--amount": Wanted(costs.amount, "number")})},
    )
    given = {
        name: value for name, value in vars(requirements or RequirementOptions()).items() if value is not None
    }
    if kept is not None:
        _check_not_left_out(kept, columns, split_by)
        check_mentions(kept, list(table.X.columns))
        given["keep"] = kept
    priced: dict[str, Any] = vars(costs) | {"amount": table.aside.get("--amount")}
    X, aside = table.X, dict(table.aside)
    if (times := aside.get("--split-time")) is None:
        X = with_ordered_levels(X, conditions.order or ())
    else:
        # Periods such as months are text, so the column of times may need an order too.
        X = with_ordered_levels(X.assign(**{times.name: times.array}), conditions.order or ())
        aside["--split-time"] = X.pop(times.name)
    problem = Problem(
        X,
        table.y,
        **priced,
        sample_weight=table.weights,
        positive=table.positive,
        condition_types=condition_types,
        **given,
    )
    notes = list(table.notes)
    if (
        kept is not None
        and kept.labels.target is not None
        and str(kept.labels.positive) != str(table.positive)
    ):
        notes.append(
            f"The kept rules predict {kept.labels.positive!r}, but here they flag {table.positive!r}."
        )
    return LoadedProblem(problem, table.source, (*notes, *_unmet_levels(problem)), aside)


def _check_not_left_out(kept: Boxes, columns: ColumnOptions, split_by: Mapping[str, Wanted]) -> None:
    used = [kept.features[at].name for at in kept.used_features]
    given = [("--drop", name) for name in columns.drop or ()]
    for flag, name in [*given, *((flag, column.name) for flag, column in split_by.items())]:
        if normalise_name(name) in map(normalise_name, used):
            raise InputError(f"a rule to keep uses the column {name!r}, which {flag} leaves out of the rules")


def _unmet_levels(problem: Problem) -> list[str]:
    """A level that only the kept rules have may be misspelt."""
    notes = []
    for part in (condition for box in problem.keep for condition in box if isinstance(condition, LevelSet)):
        feature, column = problem.features[part.feature], problem.X[:, part.feature]
        notes += [
            f"No row has the level {level!r} in column {feature.name!r}, which a kept rule names."
            for level in part.levels
            if feature.levels.index(level) not in column
        ]
    return list(dict.fromkeys(notes))


def print_problem(
    loaded: LoadedProblem,
    as_json: bool,
    *,
    formulation: str | None = None,
    for_analyst: bool = False,
    with_loss: bool = True,
) -> None:
    """Describe the problem before the search, so that a user sees a wrong target at once.

    For an analyst, the notes from reading, such as the columns left out as IDs, are part of the report.
    """
    page = Page(for_stderr=as_json)
    facts = problem_facts(loaded.problem, loaded.source)
    if not with_loss:
        del facts["Loss"]
    elif wording.is_custom(formulation):
        facts["Loss"] += ", unless the formulation has its own objective"
    page.add_facts(facts)
    for note in loaded.notes if for_analyst else ():
        page.add_facts({"Note".ljust(max(map(len, facts))): one_line(note)})
    (print_err if as_json else print_out)(str(page))
    for note in () if for_analyst else loaded.notes:
        print_note(note)


def write_result(
    loaded: LoadedProblem,
    result: Result,
    output: OutputOptions,
    *,
    report_file: str | None = None,
    held_out: HeldOut | None = None,
    page: Page | None = None,
    verdict: str | None = None,
    warnings: Sequence[str] | None = None,
    extra_json: Mapping[str, Any] | None = None,
) -> None:
    """Save the model, and print it even if saving fails. `page` replaces the default report."""
    result = replace(result, notes=loaded.notes + result.notes)
    try:
        if output.out is not None and result.boxes is not None:
            result.boxes.save(output.out)
    finally:
        if output.json:
            print_out(json.dumps({**result.to_dict(), **(extra_json or {})}, allow_nan=False))
        else:
            print_out(str(page or report(result, loaded.problem)))
    if output.out is not None:
        outcome = "Nothing was written to" if result.boxes is None else "Saved the model to"
        print_err(f"{outcome} {one_line(output.out)}")
    if report_file is not None:
        from boxopt.output.page import report_page

        html = report_page(
            loaded.problem,
            result,
            source=loaded.source,
            notes=loaded.notes,
            held_out=held_out,
            verdict=verdict,
            warnings=rule_warnings(loaded.problem, result.boxes) if warnings is None else warnings,
            options=shareable_command(),
        )
        write_text(report_file, html)
        print_err(f"Saved the report to {one_line(report_file)}")
    if result.boxes is None:
        raise typer.Exit(_EXIT_NO_MODEL)


def report(result: Result, problem: Problem) -> Page:
    page = Page()
    if result.boxes is not None:
        page.add_gap()
        page.add_rules(result.boxes)
    add_warnings(page, rule_warnings(problem, result.boxes))
    training = training_figures(problem, result)
    for table in filter(None, [training, tables.methods_table(result)]):
        page.add_gap()
        page.add_table(table)
    page.add_gap()
    page.add_paragraph(wording.proof_sentence(result), _VERDICT_STYLES.get(result.status, "red"))
    for sentence in advice(result, problem):
        page.add_paragraph(sentence)
    return page
