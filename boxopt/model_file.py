"""The JSON model file, in its current version. `boxopt.runtime.migrations` upgrades the earlier ones."""

from __future__ import annotations

import datetime as dt
import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing, threshold_text
from boxopt.errors import InputError, checked_count, checked_number
from boxopt.expressions import checked_definitions, with_derived
from boxopt.features import ColumnReading, Feature, Level, Name, Reading, from_datetime, kept_overrides
from boxopt.labels import Labels
from boxopt.runtime.files import PathLike, write_text
from boxopt.runtime.migrations import upgraded_model
from boxopt.runtime.text import nearest
from boxopt.tiers import Tiers

FORMAT = "boxopt-model"
VERSION = 3


class ColumnFigures(NamedTuple):
    """The shares of a column's training rows that were missing, and that had its commonest value.

    For a category, `named` is the share with a level that the rules name.
    """

    name: Name
    missing: float
    commonest: float
    named: float | None = None


class TrainingFigures(NamedTuple):
    """What new data is compared with. Only `weighted_share` counts a row by its weight."""

    rows: int
    flagged: int
    weighted_share: float
    columns: tuple[ColumnFigures, ...]


Model = TypeVar("Model")
_SCALAR = (str, bool, int, float)
_TEXT_STARTS = ("Predict ", "The model is empty", "Box ", "Tier ", "Derived ", "# Caution: ")
_LEVEL_FLAGS = ("ordered", "has_other_levels")
_SECTIONS = ("format", "version", "cautions", "labels", "boxes", "tiers", "features", "reading", "training")


def to_document(
    features: tuple[Feature, ...],
    boxes: tuple[Box, ...],
    labels: Labels,
    training: TrainingFigures | None,
    cautions: tuple[str, ...],
    tiers: Tiers | None,
) -> dict[str, Any]:
    reading = kept_overrides(features).to_dict()
    return {
        "format": FORMAT,
        "version": VERSION,
        **({"cautions": list(cautions)} if cautions else {}),
        "labels": {"target": labels.target, "negative": labels.negative, "positive": labels.positive}
        | ({"together": list(labels.together)} if labels.together else {}),
        "boxes": [[_write_condition(features[part.feature], part) for part in box] for box in boxes],
        **({"tiers": {"of_box": list(tiers.of_box), "rates": list(tiers.rates)}} if tiers else {}),
        "features": [_write_feature(feature) for feature in features],
        **({"reading": reading} if reading else {}),
        **({} if training is None else {"training": _write_training(training)}),
    }


def from_document(document: Any, make: Callable[..., Model], source: str = "the model") -> Model:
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
        document = upgraded_model(document)
        entries = _checked_list(document["features"], dict)
        # Other keys are left for notes that change no prediction.
        for key in document.keys() - _SECTIONS:
            if hint := nearest(key, _SECTIONS, cutoff=0.8):
                raise ValueError(f"it has the key {key!r}{hint}")
        overrides = _checked_keys(document.get("reading", {}), *Reading.__dataclass_fields__)
        reading = Reading(**overrides) if overrides else None
        features = tuple(replace(_read_feature(entry), reading=reading) for entry in entries)
        position_of = {feature.name: position for position, feature in enumerate(features)}
        if len(set(map(str, position_of))) < len(features):
            raise ValueError("two features have one name")
        derive = checked_definitions({each.name: each.definition for each in features if each.definition})
        if features != with_derived([each for each in features if each.definition is None], derive):
            raise ValueError("its derived columns must be numbers, and come last")
        boxes = tuple(
            tuple(_read_condition(entry, features, position_of) for entry in _checked_type(box, list))
            for box in _checked_type(document["boxes"], list)
        )
        cautions = _checked_list(document.get("cautions", []), str)
        tiers = _read_tiers(document["tiers"]) if "tiers" in document else None
        labels, training = _read_labels(document["labels"]), _read_training(document.get("training"))
        return make(features, boxes, labels, training, cautions=cautions, tiers=tiers)
    except KeyError as error:
        raise InputError(f"{source} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source} is damaged: {error}") from error


def write(path: PathLike, document: dict[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read(path: PathLike) -> dict[str, Any] | str:
    """A model file's document, or else the text of a file of rules."""
    refusal = f"{path} is damaged or is not a boxopt model file"
    try:
        content = Path(path).read_bytes()
        # This detects a byte-order mark and UTF-16, which editors and shells add.
        text = content.decode(json.detect_encoding(content), "surrogatepass")
        # A damaged model file should be reported as one, so its name counts unless it plainly holds rules.
        is_named_json = Path(path).suffix.lower() == ".json" and not text.lstrip().startswith(_TEXT_STARTS)
        if not (is_named_json or text.lstrip().startswith("{")):
            return text
        document = json.loads(text)
        # JSON can escape half of a character, which nothing can print or write.
        json.dumps(document, ensure_ascii=False).encode()
    except OSError as error:
        raise InputError(f"cannot read the model file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{refusal}: line {line} is not UTF-8; if it holds rules, save it as UTF-8"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{refusal}: it is not JSON ({error})") from error
    return document if isinstance(document, dict) else {}


def _write_feature(feature: Feature) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": feature.name, "kind": feature.kind}
    if feature.kind == "category":
        entry["levels"] = list(feature.levels)
        entry |= {flag: True for flag in _LEVEL_FLAGS if getattr(feature, flag)}
    if feature.definition is not None:
        entry["definition"] = feature.definition
    if feature.read_as is not None:
        entry["read_as"] = write_reading(feature.read_as)
    return entry


def write_reading(reading: ColumnReading) -> dict[str, Any]:
    """What differs from the default, as JSON holds it."""
    usual = asdict(ColumnReading())
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in asdict(reading).items()
        if value != usual[key]
    }


def read_reading(name: Name, entry: Any) -> ColumnReading:
    """The inverse of `write_reading`. It raises ValueError or TypeError for a damaged entry."""
    hints, values = get_type_hints(ColumnReading), dict[str, Any]()
    for key, value in _checked_keys(entry, *hints).items():
        if key == "missing" and value is not None:
            values[key] = _checked_list(value, str)
        else:
            values[key] = _checked_type(value, *reversed(get_args(hints[key]) or [hints[key]]))
    reading = ColumnReading(**values)
    if reading.decimal not in (".", ",") or reading.date_order not in (None, "dmy", "mdy"):
        raise ValueError(f"{name!r} has an unknown decimal mark or order of dates")
    # An override has the same limits.
    formats = {} if reading.date_format is None else {str(name): reading.date_format}
    Reading(date_formats=formats, latest_year=reading.latest_year)
    return reading


def _write_condition(feature: Feature, condition: Condition) -> dict[str, Any]:
    def end(threshold: float) -> Level | None:
        if math.isinf(threshold):
            return None
        if feature.ordered:
            return feature.levels[int(threshold)]
        return threshold_text(feature, threshold) if feature.kind == "date" else threshold

    entry: dict[str, Any] = {"feature": feature.name}
    if isinstance(condition, Missing):
        return entry | {"is_missing": True}
    if isinstance(condition, LevelSet):
        entry["not_levels" if condition.negated else "levels"] = list(condition.levels)
    elif isinstance(condition, Equals):
        entry["equals"] = end(condition.lower)
    else:
        entry |= {"lower": end(condition.lower), "upper": end(condition.upper)}
    return entry | ({"or_missing": True} if condition.or_missing else {})


def _read_feature(entry: Any) -> Feature:
    name, kind = _checked_type(_checked_type(entry, dict)["name"], str, int), entry["kind"]
    if kind not in ("number", "date", "category"):
        raise ValueError(f"{kind!r} is no kind of feature")
    if "definition" in entry:
        _checked_keys(entry, "name", "kind", "definition")
        return Feature(name, kind, definition=_checked_type(entry["definition"], str))
    _checked_keys(entry, "name", "kind", "read_as", *("levels", *_LEVEL_FLAGS) * (kind == "category"))
    return Feature(
        name,
        kind,
        _read_levels(entry["levels"]) if kind == "category" else (),
        _read_flag(entry, "ordered"),
        read_as=read_reading(name, entry["read_as"]) if "read_as" in entry else None,
        has_other_levels=_read_flag(entry, "has_other_levels"),
    )


def _read_flag(entry: dict[str, Any], key: str) -> bool:
    return _checked_type(entry.get(key, False), bool)


def _read_levels(levels: Any) -> tuple[Level, ...]:
    for level, count in Counter(_checked_list(levels, *_SCALAR)).items():
        if isinstance(level, float) and not math.isfinite(level):
            raise ValueError(f"it has {json.dumps(level)} as a level or a label")
        if count > 1:
            raise ValueError(f"it lists the level {level!r} twice")
    return tuple(levels)


def _read_condition(entry: Any, features: tuple[Feature, ...], position_of: dict[Any, int]) -> Condition:
    name = _checked_type(_checked_type(entry, dict)["feature"], str, int)
    if name not in position_of:
        raise ValueError(f"a box names {name!r}, which is not among its features")
    position = position_of[name]
    feature, or_missing = features[position], _read_flag(entry, "or_missing")

    def end(key: str, when_open: float) -> float:
        if entry[key] is None:
            return when_open
        if feature.kind == "category":
            if entry[key] not in feature.levels:
                raise ValueError(f"a box names a level that {name!r} does not have")
            return feature.levels.index(entry[key])
        if feature.kind == "date":
            return from_datetime(dt.datetime.fromisoformat(_checked_type(entry[key], str)))
        return float(_checked_type(entry[key], int, float))

    form = next((key for key in ("is_missing", "equals", "not_levels", "levels") if key in entry), None)
    _checked_keys(entry, "feature", "or_missing", *([form] if form else ["lower", "upper"]))
    if _read_flag(entry, "is_missing"):
        return Missing(position)
    if "equals" in entry:
        value = end("equals", math.nan)
        return Equals(position, value, value, or_missing=or_missing)
    if "not_levels" in entry:
        return LevelSet(position, _read_levels(entry["not_levels"]), negated=True, or_missing=or_missing)
    if feature.kind == "category" and "lower" not in entry:
        return LevelSet(position, _read_levels(entry["levels"]), or_missing=or_missing)
    lower, upper = end("lower", -math.inf), end("upper", math.inf)
    if lower > upper:
        raise ValueError(f"a condition on {name!r} has its lower end above its upper end")
    return Interval(position, lower, upper, or_missing=or_missing)


def _read_labels(entry: Any) -> Labels:
    _checked_keys(entry, "target", "negative", "positive", "together")
    (negative,), (positive,) = _read_levels([entry["negative"]]), _read_levels([entry["positive"]])
    together = _read_levels(entry.get("together", []))
    if negative in (positive, *together):
        raise ValueError(f"both of its labels are {negative!r}")
    return Labels(negative, positive, _checked_type(entry["target"], str, int, type(None)), together)


def _read_tiers(entry: Any) -> Tiers:
    _checked_keys(entry, "of_box", "rates")
    return Tiers(_checked_list(entry["of_box"], int), _checked_list(entry["rates"], int, float))


def _write_training(training: TrainingFigures) -> dict[str, Any]:
    columns = [
        {key: value for key, value in column._asdict().items() if value is not None}
        for column in training.columns
    ]
    return training._asdict() | {"columns": columns}


def _read_training(entry: Any) -> TrainingFigures | None:
    def share(value: Any) -> float:
        return checked_number("a share of the training rows", value, maximum=1)

    if entry is None:
        return None
    rows = checked_count("its number of training rows", _checked_type(entry, dict)["rows"], minimum=1)
    flagged = checked_count("its number of flagged rows", entry["flagged"])
    share(flagged / float(rows))
    columns = tuple(
        ColumnFigures(
            _checked_type(each["name"], str, int),
            share(each["missing"]),
            share(each["commonest"]),
            share(each["named"]) if "named" in each else None,
        )
        for each in _checked_type(entry["columns"], list)
    )
    return TrainingFigures(rows, flagged, share(entry["weighted_share"]), columns)


def _checked_keys(entry: Any, *keys: str) -> dict[str, Any]:
    for key in _checked_type(entry, dict):
        if key not in keys:
            raise ValueError(f"it has the key {str(key)[:40]!r} where only {', '.join(keys)} belong")
    return entry


def _checked_list(values: Any, *types: type) -> tuple[Any, ...]:
    return tuple(_checked_type(value, *types) for value in _checked_type(values, list))


def _checked_type(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"it has {str(value)[:40]!r} where a {types[-1].__name__} belongs")
    return value
