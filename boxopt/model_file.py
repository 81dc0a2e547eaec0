"""The JSON model file, in its current version. `boxopt.runtime.migrations` upgrades the earlier ones."""

from __future__ import annotations

import datetime as dt
import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing, threshold_text
from boxopt.errors import InputError
from boxopt.expressions import checked_definitions, with_derived
from boxopt.features import (
    ColumnReading,
    Feature,
    Level,
    Name,
    Reading,
    from_datetime,
    kept_overrides,
    settings_of,
)
from boxopt.labels import Labels
from boxopt.runtime.files import PathLike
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
    reading = settings_of(kept_overrides(features))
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
        entries = _typed(document["features"], list[dict[str, Any]])
        # Other keys are left for notes that change no prediction.
        for key in document.keys() - _SECTIONS:
            if hint := nearest(key, _SECTIONS, cutoff=0.8):
                raise ValueError(f"it has the key {key!r}{hint}")
        overrides = _checked_keys(document.get("reading", {}), *Reading.__dataclass_fields__)
        reading = Reading(**overrides) if overrides else None
        features = tuple(_read_feature(entry, reading) for entry in entries)
        position_of = {feature.name: position for position, feature in enumerate(features)}
        if len(set(map(str, position_of))) < len(features):
            raise ValueError("two features have one name")
        derive = checked_definitions({each.name: each.definition for each in features if each.definition})
        if features != with_derived([each for each in features if each.definition is None], derive):
            raise ValueError("its derived columns must be numbers, and come last")
        boxes = tuple(
            tuple(_read_condition(entry, features, position_of) for entry in box)
            for box in _typed(document["boxes"], list[list[dict[str, Any]]])
        )
        cautions = _typed(document.get("cautions", []), tuple[str, ...])
        tiers = _read_fields(document["tiers"], Tiers) if "tiers" in document else None
        labels, training = _read_labels(document["labels"]), _read_training(document.get("training"))
        return make(features, boxes, labels, training, cautions=cautions, tiers=tiers)
    except KeyError as error:
        raise InputError(f"{source} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source} is damaged: {error}") from error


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
        entry["read_as"] = settings_of(feature.read_as)
    return entry


def read_reading(name: Name, entry: Any) -> ColumnReading:
    """The inverse of `settings_of`. It raises ValueError for a damaged entry."""
    reading = _read_fields(entry, ColumnReading)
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


def _read_feature(entry: dict[str, Any], reading: Reading | None) -> Feature:
    of_levels = ("levels", *_LEVEL_FLAGS) if entry["kind"] == "category" else ()
    others = ("definition",) if "definition" in entry else ("read_as", *of_levels)
    _checked_keys(entry, "name", "kind", *others)
    feature = _typed(entry, Feature)
    read_as = read_reading(feature.name, entry["read_as"]) if "read_as" in entry else None
    levels = _read_levels(entry["levels"]) if of_levels else ()
    return replace(feature, levels=levels, reading=reading, read_as=read_as)


def _read_levels(entry: Any) -> tuple[Level, ...]:
    levels = _typed(entry, tuple[Level, ...])
    for level, count in Counter(levels).items():
        if isinstance(level, float) and not math.isfinite(level):
            raise ValueError(f"it has {json.dumps(level)} as a level or a label")
        if count > 1:
            raise ValueError(f"it lists the level {level!r} twice")
    return levels


def _read_condition(entry: Any, features: tuple[Feature, ...], position_of: dict[Any, int]) -> Condition:
    name = _typed(entry["feature"], Name)
    if name not in position_of:
        raise ValueError(f"a box names {name!r}, which is not among its features")
    position = position_of[name]
    feature, or_missing = features[position], _typed(entry.get("or_missing", False), bool)

    def end(key: str, when_open: float) -> float:
        if entry[key] is None:
            return when_open
        if feature.kind == "category":
            if entry[key] not in feature.levels:
                raise ValueError(f"a box names a level that {name!r} does not have")
            return feature.levels.index(entry[key])
        if feature.kind == "date":
            return from_datetime(dt.datetime.fromisoformat(_typed(entry[key], str)))
        return _typed(entry[key], float)

    form = next((key for key in ("is_missing", "equals", "not_levels", "levels") if key in entry), None)
    _checked_keys(entry, "feature", "or_missing", *([form] if form else ["lower", "upper"]))
    if _typed(entry.get("is_missing", False), bool):
        return Missing(position)
    if "equals" in entry:
        value = end("equals", math.nan)
        return Equals(position, value, value, or_missing=or_missing)
    if form in ("levels", "not_levels"):
        return LevelSet(position, _read_levels(entry[form]), negated=form != "levels", or_missing=or_missing)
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
    return Labels(negative, positive, _typed(entry["target"], Name | None), together)


def _write_training(training: TrainingFigures) -> dict[str, Any]:
    columns = [
        {key: value for key, value in column._asdict().items() if value is not None}
        for column in training.columns
    ]
    return training._asdict() | {"columns": columns}


def _read_training(entry: Any) -> TrainingFigures | None:
    if entry is None:
        return None
    entries = _typed(entry["columns"], list[dict[str, Any]])
    columns = [[each.get(key) for key in ColumnFigures._fields] for each in entries]
    training = _typed([entry["rows"], entry["flagged"], entry["weighted_share"], columns], TrainingFigures)
    shares = [training.weighted_share, *(share or 0 for column in training.columns for share in column[1:])]
    shares.append(training.flagged / float(training.rows) if training.rows > 0 else math.nan)
    if not all(0 <= share <= 1 for share in shares):
        raise ValueError("its training figures need some rows, and shares from 0 to 1")
    return training


def _read_fields(entry: Any, kind: Any) -> Any:
    """A dataclass. Left to itself, msgspec passes over a misspelt key, and leaves defaults out of `vars`."""
    return replace(_typed(_checked_keys(entry, *kind.__dataclass_fields__), kind))


def _checked_keys(entry: Any, *keys: str) -> dict[str, Any]:
    for key in _typed(entry, dict[str, Any]):
        if key not in keys:
            raise ValueError(f"it has the key {key[:40]!r} where only {', '.join(keys)} belong")
    return entry


def _typed(value: Any, kind: Any) -> Any:
    # The build imports this module to compile the kernels, and has no msgspec.
    import msgspec

    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}, in {value!r:.60}") from None
