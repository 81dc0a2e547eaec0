"""`check_formulation` passes what is right, and names what is wrong."""

import pyomo.environ as pyo
import pytest

from boxopt import InputError, Interval, Problem
from boxopt.formulations import Ladder, Paper
from boxopt.testing import check_formulation
from tests.support.problems import (
    random_problem,
)


def adding(extend, base=Ladder):
    class Extended(base):
        def build(self, problem, n_boxes):
            model = super().build(problem, n_boxes)
            extend(model, problem)
            return model

    return Extended()


def limit(expression, base=Ladder):
    return adding(lambda m, problem: m.add_component("limit", pyo.Constraint(expr=expression(m))), base)


class Wrapper:
    """Not a subclass, so it is held to the problem's own loss."""

    def __init__(self, inner):
        self.build, self.encode, self.decode = inner.build, inner.encode, inner.decode


def few_flagged(m):
    return m.true_positives + m.false_positives <= 2


def maximise_hits(m, problem):
    m.objective.deactivate()
    m.gain = pyo.Objective(expr=3 * m.true_positives - m.false_positives - m.conditions, sense=pyo.maximize)


@pytest.mark.slow
@pytest.mark.parametrize(
    "formulation",
    [
        "ladder",
        Paper,
        Paper(margin=0.3),
        limit(few_flagged, Paper),
        limit(few_flagged),
        adding(maximise_hits),
    ],
)
def test_correct_formulations_pass(formulation):
    assert check_formulation(formulation, boxes=2 if formulation == "ladder" else 1, seed=1) is None


class EncodeForgetsCovered(Ladder):
    def encode(self, model, problem, boxes):
        super().encode(model, problem, boxes)
        for i in model.negatives:
            model.covered[i].value = 0


class EncodeDropsABox(Ladder):
    def encode(self, model, problem, boxes):
        super().encode(model, problem, boxes.with_boxes(boxes.boxes[:1]))


class EncodeOverprices(Ladder):
    def encode(self, model, problem, boxes):
        super().encode(model, problem, boxes)
        for i in model.negatives:
            model.covered[i].value = 1


class DecodeLosesUpperFaces(Ladder):
    def decode(self, model, problem):
        lower, upper = super().decode(model, problem).bounds()
        return problem.boxes_from_bounds(lower, abs(upper) + float("inf"))


class DecodeAddsACondition(Ladder):
    def decode(self, model, problem):
        boxes = super().decode(model, problem)
        free = lambda box: all(part.feature for part in box)  # noqa: E731
        return boxes.with_boxes([*box, Interval(0, -99)] if free(box) else box for box in boxes)


class DecodeGivesArrays(Ladder):
    def decode(self, model, problem):
        return super().decode(model, problem).bounds()


class RemembersOnItself(Ladder):
    def build(self, problem, n_boxes):
        self.problem = problem
        return super().build(problem, n_boxes)


class RemembersOnItsClass(Ladder):
    def build(self, problem, n_boxes):
        type(self).last = super().build(problem, n_boxes)
        return self.last

    def decode(self, model, problem):
        return super().decode(self.last, problem)


class ForcesItsReductions(Ladder):
    """A budget on a model in which `covered` may understate a positive."""

    whole_model = True

    def build(self, problem, n_boxes):
        model = self._build_reduced(problem, n_boxes)
        model.limit = pyo.Constraint(expr=few_flagged(model))
        return model


def ignore(name):
    return lambda m, problem: m.del_component(name)


def product(m):
    return m.covered[0] * m.used[0] <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mutant", "message"),
    [
        (EncodeForgetsCovered, "once encoded those boxes break the constraint covered_"),
        (EncodeDropsABox, "fails a round trip.*wrong on row"),
        (EncodeOverprices, "misprices its optimum"),
        (DecodeLosesUpperFaces, "fails a round trip.*wrong on row"),
        (DecodeAddsACondition, r"(?s)fails a round trip.*a problem with costs"),
        (DecodeGivesArrays, "must return Boxes, not tuple"),
        (RemembersOnItself, "keeps state: it changed self.problem"),
        (RemembersOnItsClass, "keeps state"),
        (Wrapper(limit(lambda m: m.conditions <= 1)), "cuts off.*constraint limit.*pass loss="),
        (adding(ignore("min_recall")), "break the requirement min_recall"),
        (adding(ignore("only_below")), "break the requirement only_below"),
        (ForcesItsReductions, "not sound|cuts off the optimum"),
        (limit(product), "breaks the contract.*quadratic"),
        (limit(lambda m: m.used[0] >= 2), "infeasible on every problem"),
        (object(), "not a formulation"),
    ],
)
def test_mutants_are_caught(mutant, message):
    with pytest.raises(AssertionError, match=message):
        check_formulation(mutant)


@pytest.mark.slow
def test_a_loss_function_tells_a_constraint_too_tight_or_too_loose():
    def at_most_two_conditions(problem, boxes):
        return problem.score(boxes).loss if boxes.n_conditions <= 2 else None

    def check(most):
        check_formulation(limit(lambda m: m.conditions <= most), boxes=1, loss=at_most_two_conditions)

    check(2)
    with pytest.raises(AssertionError, match="cuts off the optimum"):
        check(1)
    with pytest.raises(AssertionError, match="your loss forbids"):
        check(3)


@pytest.mark.slow
def test_a_failure_shows_the_users_own_problem():
    problem = Problem([[1], [2], [3], [4]], [0, 1, 0, 0])
    short = limit(lambda m: m.conditions <= 1)
    check_formulation(short, [problem, random_problem(0)])
    with pytest.raises(AssertionError, match=r"(?s)your problem 1.*n_boxes=1.*x0 +y +weight"):
        check_formulation(short, problem, loss="problem")


@pytest.mark.slow
def test_what_is_unsupported_must_be_refused():
    def refuse_costs(model, problem):
        if problem.box_cost:
            raise InputError("no costs")

    check_formulation(adding(refuse_costs), boxes=1, unsupported=["costs"])
    with pytest.raises(AssertionError, match="no costs"):
        check_formulation(adding(refuse_costs), boxes=1)
    with pytest.raises(AssertionError, match="must raise InputError"):
        check_formulation(Ladder, boxes=1, unsupported="costs")


@pytest.mark.parametrize(
    "arguments",
    [
        {"unsupported": ["dates"]},
        {"loss": "mine"},
        {"problems": []},
        {"boxes": 0},
        {"problems": Problem([[row, -row] for row in range(90)], [0, 0, 1] * 30)},
    ],
)
def test_bad_arguments_are_not_blamed_on_the_formulation(arguments):
    with pytest.raises(InputError):
        check_formulation(Ladder, **arguments)
