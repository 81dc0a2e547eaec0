import numpy as np
import pytest

from boxopt.search.finishing import short_threshold


@pytest.mark.parametrize(
    ("excluded", "kept", "expected"),
    [
        (4, 5, 4.5),
        (-3, 2.2, 0),
        (1.23e-9, 1.31e-9, 1.27e-9),
        (1_700_000_012, 1_700_000_391, 1_700_000_200),
        (1, np.nextafter(1, 2), np.nextafter(1, 2)),
        (-np.inf, 8, 4),
        (8, np.inf, 10),
        (-np.inf, np.inf, 0),
        (-1.7e308, 1.7e308, 0),
        (0, 5e-324, 5e-324),
    ],
)
def test_thresholds_are_short_at_any_scale(excluded, kept, expected):
    assert short_threshold("number", float(excluded), float(kept)) == expected
