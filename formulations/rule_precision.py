"""A constraint on each box: every rule must be precise on its own, so that no good rule hides a poor one.

boxopt solve DATA --extend formulations/rule_precision.py:rule_precision
boxopt.solve(problem, extend=partial(rule_precision, floor=0.8))

It is linear in `inside`, and the same for each box, so polishing and the native search honour it.
"""


def rule_precision(model, problem, floor=0.5):
    @model.Constraint(model.boxes)
    def rule_is_precise(m, k):
        hits = sum(m.weight[i] * m.inside[k, i] for i in m.positives)
        false_alarms = sum(m.weight[i] * m.inside[k, i] for i in m.negatives)
        return (1 - floor) * hits >= floor * false_alarms
