"""Published AUH figures, for a report to set ours beside."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from boxopt.errors import InputError
from boxopt.tables.cells import clean
from boxopt.tables.opening import open_table
from boxopt.tables.table import FileStyle
from boxopt.tables.values import ValueReader

_TEXTS, _NUMBERS = ("data", "method"), ("auh", "sd")


def read_reference(path: Path) -> pd.DataFrame:
    with open_table(path, FileStyle(), _TEXTS + _NUMBERS) as table:
        at = {name: table.position(name, "the report's reference") for name in _TEXTS + _NUMBERS}
        reader = ValueReader(table, FileStyle(), lambda _: "correct it")
        parts = [
            pd.DataFrame(
                {name: list(map(clean, batch.columns[at[name]])) for name in _TEXTS}
                | {name: reader.numbers(batch, at[name]) for name in _NUMBERS}
            )
            for batch in table.batches()
        ]
    if not parts:
        raise InputError(f"the reference {path} has no rows")
    figures = pd.concat(parts).dropna(subset="auh").reset_index(drop=True)
    # As in a spec, a method's name may be in any case.
    figures["method"] = figures["method"].str.lower()
    if (figures[list(_TEXTS)] == "").any(axis=None):
        raise InputError(f"the reference {path} has an auh without its data or its method")
    if not figures["sd"].dropna().between(0, 1).all():
        raise InputError(f"the reference {path} has an sd that is not from 0 to 1")
    if not figures["auh"].between(0, 1).all():
        raise InputError(f"the reference {path} has an auh that is not from 0 to 1")
    if (repeated := figures.duplicated(list(_TEXTS))).any():
        data, method = figures.loc[repeated, list(_TEXTS)].iloc[0]
        raise InputError(f"the reference {path} has two rows for {method} on {data}")
    return figures
