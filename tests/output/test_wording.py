from dataclasses import replace

from boxopt import Problem, Status, solve
from boxopt.output.wording import proof_sentence


def test_an_infeasible_custom_formulation_is_not_blamed_on_requirements():
    result = replace(solve(Problem([[0], [1]], [0, 1]), 1), status=Status.INFEASIBLE, formulation="Mine")
    assert proof_sentence(result).endswith("Mine meets the formulation's constraints.")
