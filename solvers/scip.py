"""SCIP as a boxopt solver, and a pattern for an adapter of your own.

pip install pyscipopt
boxopt solve --solver solvers/scip.py:Scip
"""

import importlib.metadata
import importlib.util
import time

import numpy as np

from boxopt import InputError
from boxopt.solvers import Availability, Capabilities

ENDINGS = {
    "optimal": "finished",
    "gaplimit": "finished",
    "infeasible": "infeasible",
    "timelimit": "stopped",
    "userinterrupt": "stopped",
}
UNSAFE_OPTIONS = ("numerics/", "misc/exactsolve", "reoptimization/")
OPTIONS_IN_UNITS_OF_LOSS = ("limits/absgap", "limits/primal", "limits/dual")


class Scip:
    name = "scip"
    capabilities = Capabilities(start=True, gap=True, seed=True)

    def availability(self):
        if importlib.util.find_spec("pyscipopt") is None:
            return Availability(installed=False, remedy="run `pip install pyscipopt`")
        return Availability(installed=True, licensed=True, version=importlib.metadata.version("pyscipopt"))

    def check_options(self, options):
        import pyscipopt

        set_options(pyscipopt.Model(), options)

    def run(self, task, monitor):
        import pyscipopt

        ends = time.monotonic() + task.seconds
        model = pyscipopt.Model()
        model.hideOutput()
        variables = load_program(model, task.program)
        if task.start is not None:
            start = model.createSol()
            for variable, value in zip(variables, task.start, strict=True):
                model.setSolVal(start, variable, value)
            is_accepted = model.checkSol(start, printreason=False, original=True) and model.addSol(start)
            monitor.used_start("accepted" if is_accepted else "rejected")
            if is_accepted:
                monitor.found(task.start)
        model.setParam("limits/time", min(max(0.0, ends - time.monotonic()), 1e20))
        model.setParam("limits/gap", task.gap)
        model.setParam("randomization/randomseedshift", task.seed % 2**31)
        set_options(model, task.options)
        for name in set(OPTIONS_IN_UNITS_OF_LOSS) & set(task.options):
            model.setParam(name, model.getParam(name) * task.objective_scale)

        def report(has_point):
            if has_point:
                best = model.getBestSol()
                monitor.found(np.array([model.getSolVal(best, variable) for variable in variables]))
            if not model.isInfinity(abs(model.getDualbound())):
                monitor.proved(model.getDualbound())
            monitor.searched(model.getNTotalNodes())

        def on_event(model, event):
            report(event.getType() == events.BESTSOLFOUND)
            if monitor.should_stop:
                model.interruptSolve()

        events = pyscipopt.SCIP_EVENTTYPE
        model.attachEventHandlerCallback(on_event, [events.BESTSOLFOUND, events.NODESOLVED, events.LPSOLVED])
        # `optimize` would hold the GIL, and so keep `should_stop` from ever changing.
        model.optimizeNogil()

        report(model.getNSols() > 0)
        status = model.getStatus()
        if status not in ENDINGS and not status.endswith("limit"):
            raise RuntimeError(f"its status was {status!r}")
        return ENDINGS.get(status, "solver_limit")


def load_program(model, program):
    from pyscipopt import ExprCons, quicksum

    def finite(limit):
        return float(limit) if np.isfinite(limit) else None

    variables = [
        model.addVar(vtype="I" if is_integer else "C", lb=finite(lower), ub=finite(upper), obj=cost)
        for is_integer, lower, upper, cost in zip(
            program.is_integer, program.lower, program.upper, program.cost, strict=True
        )
    ]
    model.addObjoffset(program.offset)
    matrix = program.matrix().tocsr()
    for i, (lower, upper) in enumerate(zip(program.row_lower, program.row_upper, strict=True)):
        span = slice(matrix.indptr[i], matrix.indptr[i + 1])
        terms = zip(matrix.data[span].tolist(), matrix.indices[span], strict=True)
        body = quicksum(factor * variables[j] for factor, j in terms)
        model.addCons(ExprCons(body, finite(lower), finite(upper)))
    return variables


def set_options(model, options):
    known = model.getParams()
    for name, value in options.items():
        if name not in known:
            raise InputError(f"SCIP has no option {name!r}")
        if name.startswith(UNSAFE_OPTIONS):
            raise InputError(f"the SCIP option {name!r} could make proofs untrue; leave it out")
        kind = type(known[name])
        try:
            model.setParam(
                name, {"true": True, "false": False}[str(value).lower()] if kind is bool else kind(value)
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the SCIP option {name!r} cannot be {value!r}") from error
