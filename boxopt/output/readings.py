"""A column's reading, in the terms that exported code applies it in."""

import math

import numpy as np

from boxopt.features import ColumnReading, Feature
from boxopt.tables.cells import Markers
from boxopt.tables.inference import kept_reading


def reading_of(feature: Feature) -> ColumnReading:
    return feature.read_as or ColumnReading(**kept_reading(feature))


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
