"""A clock that moves only with the work that the compiled searches do, whatever the machine's speed."""

from importlib import import_module

from boxopt.runtime import deadline
from boxopt.search import annealing, by_conditions, polishing, structures, swaps
from boxopt.search.by_positives import parallel

SECONDS_PER_NODE = 1e-4
SECONDS_PER_ROUND = 1e-4
SECONDS_PER_WORK = 2e-8
# The deadline is checked after this many nodes or rounds, or this much work.
STEP = 100
WORK_STEP = 500_000


class WorkClock:
    """Stands in for `time` and `run_until`. The real kernels run, a few steps a call. Use one thread."""

    def __init__(self, monkeypatch):
        # It lists the kernels to load, so it must see them before they are wrapped.
        import_module("boxopt.search.kernels")
        self._now, self._deadline, self._stop = 0.0, None, None
        self._search, self._anneal = parallel.depth_first_search, annealing.anneal
        monkeypatch.setattr(parallel, "depth_first_search", self._counted_search)
        monkeypatch.setattr(annealing, "anneal", self._counted_anneal)
        monkeypatch.setattr(
            by_conditions, "search_units", self._counted(by_conditions.search_units, 2, structures)
        )
        monkeypatch.setattr(swaps, "run_rounds", self._counted(swaps.run_rounds, 1, swaps))
        monkeypatch.setattr(deadline, "time", self)
        for module in (parallel, polishing, by_conditions, swaps):
            monkeypatch.setattr(module, "run_until", self._run_until)

    def monotonic(self):
        return self._now

    def _run_until(self, limit, stop, jobs, on_tick=None):
        (job,) = jobs
        self._deadline, self._stop, stop[0] = limit, stop, limit.expired
        job()
        self._deadline = None

    def _advance(self, seconds):
        self._now += seconds
        if self._deadline and self._deadline.expired:
            self._stop[0] = 1

    def _counted(self, kernel, position, fields):
        """For a kernel that counts its work in the `counts` of one of its arguments."""

        def run(*arguments):
            counts, step = arguments[position].counts, WORK_STEP
            limit = counts[fields.MAX_WORK]
            while True:
                before = counts[fields.WORK]
                counts[fields.MAX_WORK] = min(limit, before + step)
                kernel(*arguments)
                self._advance((counts[fields.WORK] - before) * SECONDS_PER_WORK)
                if self._stop[0] or not before + step <= counts[fields.WORK] < limit:
                    return
                # A step that is cut short is begun again, so the next must be longer.
                step += WORK_STEP

        return run

    def _counted_search(self, *arguments):
        *others, max_nodes = arguments
        height, n_nodes = self._search(*others, min(max_nodes, STEP))
        self._advance(n_nodes * SECONDS_PER_NODE)
        return height, n_nodes

    def _counted_anneal(self, *arguments):
        *others, chain, max_stall_rounds, max_rounds = arguments
        n_rounds = STEP
        while n_rounds == STEP:
            before = int(chain.statistics[annealing.ROUNDS])
            self._anneal(*others, chain, max_stall_rounds, min(max_rounds, before + STEP))
            n_rounds = int(chain.statistics[annealing.ROUNDS]) - before
            self._advance(n_rounds * SECONDS_PER_ROUND)
