"""A column's reading, in the terms that exported code applies it in."""

import math

import numpy as np

from boxopt.features import ColumnReading, Feature, Reading
from boxopt.tables.cells import Markers


def reading_of(feature: Feature) -> ColumnReading:
    if feature.read_as is not None:
        return feature.read_as
    given = feature.reading or Reading()
    return ColumnReading(
        decimal=given.decimal or ".",
        has_magnitudes=given.types.get(str(feature.name)) == "number",
        date_format=given.date_formats.get(str(feature.name)),
        date_order=given.date_order,
        latest_year=given.latest_year,
        missing=None if given.missing is None else tuple(given.missing),
        merges_spellings=given.types.get(str(feature.name)) != "text",
    )


def marker_texts(reading: ColumnReading) -> list[str]:
    """The markers, with each number as a numeric column prints it too."""
    markers = Markers(reading.missing)
    printed = [text for value in markers.numbers for text in (repr(value), repr(value).removesuffix(".0"))]
    return sorted({*markers.texts, *printed})


def passing_range(reading: ColumnReading, lower: float, upper: float) -> tuple[float, float]:
    """The least and the greatest float64 that the reading takes to a value between these bounds."""
    return (_float32_edge(lower), -_float32_edge(-upper)) if reading.is_float32 else (lower, upper)


def _float32_edge(lower: float) -> float:
    """The least float64 whose nearest float32 prints as `lower` or more."""
    if abs(lower) >= float(np.finfo(np.float32).max):
        return lower
    first = np.float32(lower)
    if float(str(first)) < lower:
        first = np.nextafter(first, np.float32(np.inf))
    halfway = (float(first) + float(np.nextafter(first, np.float32(-np.inf)))) / 2
    return halfway if np.float32(halfway) == first else math.nextafter(halfway, math.inf)
