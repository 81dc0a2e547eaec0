"""The JSON model file. Every released version must stay readable, with a sample in tests/samples."""

from __future__ import annotations

import datetime as dt
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from boxopt.conditions import Box, Condition, Interval, LevelSet, threshold_text
from boxopt.errors import InputError
from boxopt.features import Feature, from_datetime
from boxopt.labels import Labels
from boxopt.runtime.files import PathLike, write_text

FORMAT = "boxopt-model"
VERSION = 1

Model = TypeVar("Model")
MakeModel = Callable[[tuple[Feature, ...], tuple[Box, ...], Labels], Model]
_SCALAR = (str, bool, int, float)


def to_document(features: tuple[Feature, ...], boxes: tuple[Box, ...], labels: Labels) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "labels": {"target": labels.target, "negative": labels.negative, "positive": labels.positive},
        "boxes": [[_write_condition(features[part.feature], part) for part in box] for box in boxes],
        "features": [
            {"name": feature.name, "kind": feature.kind}
            | ({"levels": list(feature.levels)} if feature.kind == "category" else {})
            for feature in features
        ],
    }


def from_document(document: Any, make: MakeModel[Model], source: str = "the model") -> Model:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{source} is not a boxopt model file")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{source} has format version {version}, newer than this boxopt reads ({VERSION}); upgrade boxopt"
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {version!r}")
        features = tuple(_read_feature(entry) for entry in _checked_type(document["features"], list))
        position_of = {feature.name: position for position, feature in enumerate(features)}
        if len(position_of) < len(features):
            raise ValueError("two features have one name")
        boxes = tuple(
            tuple(_read_condition(entry, features, position_of) for entry in _checked_type(box, list))
            for box in _checked_type(document["boxes"], list)
        )
        return make(features, boxes, _read_labels(document["labels"]))
    except KeyError as error:
        raise InputError(f"{source} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source} is damaged: {error}") from error


def write(path: PathLike, document: dict[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read(path: PathLike, make: MakeModel[Model]) -> Model:
    try:
        # From bytes, json detects a byte-order mark and UTF-16, which editors and shells add.
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the model file {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or is not a boxopt model file: it is not JSON ({error})"
        ) from error
    return from_document(document, make, str(path))


def _write_condition(feature: Feature, condition: Condition) -> dict[str, Any]:
    if isinstance(condition, LevelSet):
        return {"feature": feature.name, "levels": list(condition.levels)}

    def end(threshold: float) -> float | str | None:
        if math.isinf(threshold):
            return None
        return threshold_text(feature, threshold) if feature.kind == "date" else threshold

    return {"feature": feature.name, "lower": end(condition.lower), "upper": end(condition.upper)}


def _read_feature(entry: Any) -> Feature:
    name, kind = _checked_type(_checked_type(entry, dict)["name"], str, int), entry["kind"]
    if kind not in ("number", "date", "category"):
        raise ValueError(f"{kind!r} is no kind of feature")
    return Feature(name, kind, _read_levels(entry) if kind == "category" else ())


def _read_levels(entry: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(_checked_type(level, *_SCALAR) for level in _checked_type(entry["levels"], list))


def _read_condition(entry: Any, features: tuple[Feature, ...], position_of: dict[Any, int]) -> Condition:
    name = _checked_type(_checked_type(entry, dict)["feature"], str, int)
    if name not in position_of:
        raise ValueError(f"a box names {name!r}, which is not among its features")
    position = position_of[name]
    if features[position].kind == "category":
        return LevelSet(position, _read_levels(entry))

    def end(key: str, when_open: float) -> float:
        if entry[key] is None:
            return when_open
        if features[position].kind == "date":
            return from_datetime(dt.datetime.fromisoformat(_checked_type(entry[key], str)))
        return float(_checked_type(entry[key], int, float))

    return Interval(position, end("lower", -math.inf), end("upper", math.inf))


def _read_labels(entry: Any) -> Labels:
    target = _checked_type(_checked_type(entry, dict)["target"], str, int, type(None))
    return Labels(
        _checked_type(entry["negative"], *_SCALAR), _checked_type(entry["positive"], *_SCALAR), target
    )


def _checked_type(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"it has {str(value)[:40]!r} where a {types[-1].__name__} belongs")
    return value
