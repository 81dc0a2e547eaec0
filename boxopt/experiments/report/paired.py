"""Paired tests over data sets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from boxopt.experiments.report import cells
from boxopt.experiments.statistics import holm, min_pairs, signed_rank_test
from boxopt.output.document import Block

_ALPHA = 0.05


@dataclass(frozen=True)
class Measure:
    name: str
    format: cells.Formatter
    is_higher_better: bool = False


def pair(one: pd.Series, other: pd.Series) -> pd.DataFrame:
    """Each one's mean on each data set, over the instances that both have. The index has a level "data"."""
    both = pd.DataFrame({"one": one, "other": other}).dropna()
    return both.groupby(level="data", sort=False).mean()


def against_focus(values: pd.DataFrame, focus: str, measure: Measure) -> list[Block]:
    """`values` has a row for each instance, and a column for each competitor."""
    pairs = {str(name): pair(values[focus], values[name]) for name in values if name != focus}
    return tests_table(
        f"Paired tests of {measure.name}: {focus}", pairs, measure, ("Against", "Focus", "Other")
    )


def tests_table(
    title: str, pairs: Mapping[str, pd.DataFrame], measure: Measure, headers: tuple[str, str, str]
) -> list[Block]:
    """One family of tests. `headers` go over the pairs' names and the two sides' means."""
    pairs = {name: means for name, means in pairs.items() if len(means)}
    if not pairs:
        return []
    sign = 1 if measure.is_higher_better else -1
    tests = [signed_rank_test(sign * (means["one"] - means["other"])) for means in pairs.values()]
    columns = {
        headers[0]: list(pairs),
        "Data sets": [cells.whole(len(means)) for means in pairs.values()],
        headers[1]: [measure.format(means["one"].mean()) for means in pairs.values()],
        headers[2]: [measure.format(means["other"].mean()) for means in pairs.values()],
        "Wins/ties/losses": [f"{test.wins}/{test.ties}/{test.losses}" for test in tests],
        "p": [cells.p_value(test.p) for test in tests],
        "Holm p": map(cells.p_value, holm([test.p for test in tests])),
    }
    footnotes = [
        "Two-sided Wilcoxon signed-rank tests over data sets, on what both ran. "
        f"Wins are the {headers[1].lower()}'s.",
    ]
    needed = min_pairs(len(tests), _ALPHA)
    if max(test.wins + test.losses for test in tests) < needed:
        footnotes.append(
            f"Too few data sets for any Holm p below {_ALPHA}: that takes {needed} on which the two differ."
        )
    return [cells.make_table(title, columns, footnotes)]
