"""A report's tables as LaTeX."""

from boxopt.experiments.report.cells import to_latex
from boxopt.output.document import Table


def test_awkward_names_are_escaped():
    text = to_latex([Table("50% of a_b", ("Data", "Loss"), (("[α=1] & Ω≥2", "3"),))])
    assert r"\caption{50\% of a\_b}" in text
    assert r"{[}$\alpha$=1{]} \& $\Omega$$\geq$2 & 3 \\" in text
