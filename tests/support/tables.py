"""Small tables that several test files use."""

import pandas as pd

from boxopt.tables.table import FileStyle
from boxopt.validation.matching import open_for_model

MACHINES = pd.DataFrame(
    {
        "Torque [Nm]": [10, 20, 30, 40, 50, 60, 70, 80, 80, 90, 35, 65],
        "Größe": [5, 3, 8, 1, 9, 2, 7, 6, 6, 4, 2, 9],
        "state": ["ok", "fault", "ok", "ok", "ok", "ok", "fault", "fault", "ok", "fault", "ok", "ok"],
    }
)


def read_for_model(path, model, **style):
    """A file's rows, read as the commands read them."""
    with open_for_model(path, model, FileStyle(**style)) as reader:
        return reader.joined(list(map(reader.read, reader.table.batches())))
