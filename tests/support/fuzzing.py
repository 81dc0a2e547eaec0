"""A seeded fuzzer for the parsers that boxopt wrote itself: ARFF and KEEL, model files and specs.

    python -m tests.support.fuzzing TARGET SECONDS [FIRST_SEED]

Each seed damages a sound file in its own way. The parser must read it or raise `BoxoptError`.
"""

import faulthandler
import random
import re
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd

from boxopt import Boxes, BoxoptError, Problem, export, read_table
from boxopt.experiments.spec import read_spec

ROOT = Path(__file__).parents[2]
HANG_SECONDS = 20

ARFF = """% a comment
@relation 'a b'
@attribute 'the size' numeric % mm
@attribute grade {1, 'x y', "z"}
@attribute note string
@attribute day date "yyyy-MM-dd'T'HH:mm"
@attribute class {no, yes}
@data
1.5, 1, 'a, \\'b', 2024-01-31T10:30, no % checked
?, z, c, ?, yes, {2}
{0 3, 2 'x', 4 yes}, {0.5}
"""
KEEL = """@relation r
@attribute Class{a,b}
@attribute x real [0.0, 9.0]
@attribute n integer [0, 9]
@inputs x
@outputs Class
@data
a, 1.5, 1
b, <null>, 2
a, 3, 3
"""
SPEC = """title = "t"
boxes = [1, 2]
[[runs]]
data = [{ source = "t.csv", types = { x = "text" }, missing = [-1], header_rows = "1-2" }, "keel:iris0"]
method = ["exact", "fast"]
folds = 2
[small]
boxes = 1
[report]
focus = "exact"
"""
PIECES = [
    *"{}[](),'\"\\%@?=#-. \t\n\r\0é\u2028",
    "\ufeff",
    "\\ud800",
    "@data",
    "@attribute",
    "[[runs]]",
    "%y",
    "yy",
]
VALUES = [
    "0",
    "-1",
    "1e999",
    "-1e999",
    "nan",
    "inf",
    "NaN",
    "Infinity",
    "9" * 400,
    "9" * 5000,
    "1e-400",
    "0.5",
    "1e300",
]
VALUES += [
    "true",
    "null",
    '""',
    '"x"',
    '"\\ud800"',
    '"\\u0000"',
    "[]",
    "{}",
    "[[]]",
    "[1, 1]",
    '["a"]',
    "2024-01-01",
]
VALUES += ['"9999-12-31 23:59:59.999999"', '"0001-01-01T00:00+01:00"', "date", "string", "relational"]
TOKEN = re.compile(r'"[^"\n]*"|[\w.+-]+|\[[^][]*\]|\{[^{}]*\}')


def damaged(text, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(text) + 1)
        end, tokens = start + rng.choice([0, 1, 3, 40]), list(TOKEN.finditer(text))
        choice = rng.random()
        if choice < 0.6 and tokens:
            start, end = rng.choice(tokens).span()
            new = rng.choice(VALUES) if choice < 0.4 else rng.choice(tokens)[0]
        elif choice < 0.9:
            new = "".join(rng.choices(PIECES, k=rng.randint(0, 3)))
        else:
            new = (text[start : start + rng.randint(1, 4)] or " ") * rng.choice([2, 3000])
        text = text[:start] + new + text[end:]
    return text.encode(rng.choice(["utf-8"] * 18 + ["utf-16", "cp1252"]), "replace")


def use_table(path):
    data = read_table(path)
    Problem(data.X, data.y, sample_weight=data.weights, positive=data.positive)


def use_model(path):
    model = Boxes.load(path)
    model.save(path)
    assert Boxes.load(path) == model
    cells = {"number": [1.0, None], "date": ["2024-01-01", None], "category": ["L", None]}
    model.predict(pd.DataFrame({feature.name: cells[feature.kind] for feature in model.features}))
    for format, dialect in [("text", None), ("python", None), ("sql", "sqlite"), ("sql", "postgres")]:
        export(model, format, dialect=dialect).encode()


def use_spec(path):
    for small in (False, True):
        for block in read_spec(path, small=small).blocks:
            next(block.grid(), None)


def texts(folder, pattern):
    return [path.read_text(encoding="utf-8") for path in sorted((ROOT / folder).glob(pattern))]


TARGETS = {
    "arff": (use_table, [ARFF, KEEL]),
    "model": (use_model, texts("tests/samples", "model-v*.json")),
    "spec": (use_spec, [SPEC, *texts("experiments", "*.toml")]),
}


def try_seed(target, seed, folder):
    use, sound = TARGETS[target]
    rng, path = random.Random(seed), Path(folder, "input")
    path.write_bytes(damaged(rng.choice(sound), rng))
    try:
        with suppress(BoxoptError), warnings.catch_warnings(action="ignore"):
            use(path)
    except Exception as error:
        error.add_note(f"To repeat: python -m tests.support.fuzzing {target} 0 {seed}")
        raise


def main(target, seconds, first_seed="0"):
    seed, end = int(first_seed), time.monotonic() + float(seconds)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            try_seed(target, seed, folder)
            if time.monotonic() > end:
                break
            seed += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{target}: no traceback or hang in seeds {first_seed} to {seed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
