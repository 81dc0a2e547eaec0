"""A constraint between boxes: no training row lies in two, so each alert has exactly one reason.

boxopt solve DATA --boxes 2 --extend formulations/no_overlap.py:no_overlap
boxopt.solve(problem, 2, extend=no_overlap)

It is about single boxes, so a MILP solver runs.
"""


def no_overlap(model, problem):
    @model.Constraint(model.examples)
    def in_one_box_at_most(m, i):
        return sum(m.inside[k, i] for k in m.boxes) <= 1
