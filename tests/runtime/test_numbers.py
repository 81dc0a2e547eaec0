import pytest

from boxopt.runtime import text as numbers


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0%"),
        (1e-12, "<0.001%"),
        (0.00043, "0.043%"),
        (0.0314, "3.1%"),
        (0.99999, ">99.9%"),
        (1, "100%"),
        (None, "-"),
    ],
)
def test_a_percentage_looks_perfect_only_when_it_is(share, text):
    assert numbers.percent(share) == text


def test_tiny_losses_keep_their_digits():
    assert numbers.amount(1.5e-9, numbers.decimals_for([1.5e-9, 0, None])) == "0.000000001500"
