"""Made-up records of runs, for the tests of reports."""

import itertools

from boxopt.experiments.records import new_record
from boxopt.result import relative_gap
from boxopt.score import Counts

_KEYS = itertools.count()
ENVIRONMENT = {
    "processor": "Some CPU",
    "cores": 2,
    "memory_gib": 8,
    "system": "Linux",
    "versions": {"boxopt": "0.1.0", "python": "3.11.7"},
}


def counts(recall, alarms):
    """Of 100 positives and 1,000 negatives."""
    return Counts(100 * recall, 1000 * alarms, 100 * (1 - recall), 1000 * (1 - alarms)).to_dict()


def record(data, method, settings, *, negatives=1000, reason=None, outcome="done", **figures):
    shared = {"method": method, "negative_weight": "balanced", "seed": 0, "time_limit": 10.0, "folds": None}
    if method in ("fast", "polished", "exact", "sparse"):
        shared |= {"boxes": 1, "box_cost": 0.0, "condition_cost": 0.0}
    if method in ("exact", "sparse"):
        shared |= {"solver": "native", "warm_start": "polished", "gap": 0.0, "threads": 1, "options": {}}
        if settings.get("solver", "native") != "native":
            shared["formulation"] = "ladder"
    settings = shared | {"fold": None} | settings
    if outcome == "done" and isinstance(settings.get("boxes"), int):
        figures = {"max_boxes": settings["boxes"]} | figures
    sizes = {"rows": 100 + negatives, "features": 3, "positives": 100}
    return new_record(
        key=f"{next(_KEYS):032x}",
        data={"name": data, "source": f"keel:{data}", "fingerprint": data, **sizes},
        settings=settings,
        outcome=outcome,
        reason=reason,
        environment=ENVIRONMENT,
        **figures,
    )


def lost(data, method, outcome="failed", reason="it died", **settings):
    return record(data, method, settings, outcome=outcome, reason=reason)


def heuristic(data, loss, method="fast", seconds=0.5, meets_requirements=True, **settings):
    figures = {"seconds": seconds, "loss": loss, "meets_requirements": meets_requirements}
    return record(data, method, settings, training=counts(0.8, 0.1), **figures)


def solved(data, loss, bound, seconds=1.0, *, nodes=0, custom=False, status=None, chosen=None, **settings):
    """Proved if the bound is the loss. The model arrives halfway, and the solver takes half the time."""
    solve = {
        "status": status or ("no_solution" if loss is None else "optimal" if loss == bound else "feasible"),
        "bound": None if bound is None else 100 - bound,
        "loss_bound": bound,
        "gap": relative_gap(loss, bound),
        "tolerance": 1e-6,
        "solver": settings.get("solver", "native"),
        "custom_objective": custom,
        "solver_report": {"version": "1", "stopped_by": "proof", "start": "accepted", "nodes": nodes},
        "seconds": seconds,
        "solver_seconds": seconds / 2,
        "trajectory": [{"seconds": seconds / 2, "stage": "solving", "loss": loss, "loss_bound": bound}],
    }
    figures = {"seconds": seconds, "loss": loss, "training": None if loss is None else counts(0.8, 0.1)}
    if chosen:
        figures["max_boxes"] = chosen
    return record(data, "exact", settings, solve=solve, **figures)


def held_out(data, method, fold, recall, alarms, *, conditions=None, negatives=1000, chosen=None, **settings):
    """The model does the same on its training rows."""
    figures = {"seconds": 0.25, "loss": 5.0, "n_conditions": conditions, "negatives": negatives}
    if chosen:
        figures["max_boxes"] = chosen
    split = {"folds": 2, "fold": fold, "split_seed": 0}
    both = dict.fromkeys(("training", "test"), counts(recall, alarms))
    return record(data, method, split | settings, **figures, **both)
