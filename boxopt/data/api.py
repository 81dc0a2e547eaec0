"""`read_table`: the command line's reader, for Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from boxopt.columns.frames import as_frame, column_names, frame_table
from boxopt.data.style import FileStyle
from boxopt.data.training import TrainingData, load_table, load_training
from boxopt.features import Level


def read_table(
    source: Any,
    *,
    target: str | None = None,
    positive: Level | None = None,
    drop: str | Sequence[str] | None = (),
    weight: str | None = None,
    types: Mapping[str, str] | None = None,
    date_formats: Mapping[str, str] | None = None,
    missing: str | Sequence[str] | None = None,
    header_rows: int | Sequence[int] | None = None,
    latest_year: int | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> TrainingData:
    """Read a training table as the command line does, and say how each column was read.

    A model fitted on the returned `X` keeps the overrides, and reads new rows in the same way.

    Parameters
    ----------
    source : path or DataFrame
        A file of any format that boxopt reads, or a pandas or Polars frame that includes the labels.
    target : str, optional
        The column of labels. By default the last.
    positive : label, optional
        The label that rules look for. By default the rarer.
    drop : column names
        Columns to leave out.
    weight : str, optional
        A column of row weights.
    types : dict, optional
        "number", "date" or "text" for each column that is named.
    date_formats : dict, optional
        For each column that is named, a pattern such as "%d/%m/%Y", or "excel", "unix" or "unix-ms".
    missing : list of str, optional
        What stands for a missing value, in place of NA, NULL, ? and so on. An empty cell always does.
    header_rows : int or (int, int), optional
        The line of the header, or its first and last lines, counted from 1.
    latest_year : int, optional
        The latest year that two digits can mean. By default 2068.
    date_order : "dmy" or "mdy", optional
        Whether 03/04/2025 has its day or its month first.
    decimal : "point" or "comma", optional
        The decimal mark.
    separator, encoding, header, sheet : optional
        How the file was saved, as the options of these names say on the command line.

    Returns
    -------
    object
        It has the features `X`, the labels `y`, the `positive` label, the `weights` and the `notes`. Its
        `columns` give each column's `name`, `role`, `type`, `decided_by`, `missing` and `values`. If the
        labels do not settle which is positive, `positive` is None and a note says why.

    Raises
    ------
    InputError
        The table cannot be read. The message names the command line's option for it.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import FastBoxesClassifier, read_table
    >>> rows = pd.DataFrame({"opened": [20240105, 20240220, 20240311, 20240930], "fault": [0, 0, 0, 1]})
    >>> data = read_table(rows, date_formats={"opened": "%Y%m%d"})
    >>> [(column.name, column.role, column.type) for column in data.columns]
    [('opened', 'feature', 'date'), ('fault', 'target', 'text')]
    >>> FastBoxesClassifier(1).fit(data.X, data.y).predict(rows).tolist()
    [0, 0, 0, 1]
    """
    style = FileStyle(
        types=types or {},
        date_formats=date_formats or {},
        missing=missing,
        header_rows=[header_rows] if isinstance(header_rows, int) else header_rows,
        latest_year=latest_year,
        date_order=date_order,
        decimal=decimal,
        separator=separator,
        encoding=encoding,
        header=header,
        sheet=None if sheet is None else str(sheet),
    )
    drop = [] if drop is None else [drop] if isinstance(drop, str | int) else drop
    if isinstance(source, str | os.PathLike):
        return load_training(
            source, target=target, positive=positive, drop=drop, weight=weight, style=style, any_labels=True
        )
    frame = as_frame(source)
    table = frame_table(frame, column_names(frame), range(frame.shape[1]), typed=True)
    table.source = "the table"
    return load_table(table, target, positive, drop, weight, style, any_labels=True)
