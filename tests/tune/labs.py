"""A lab with no server, which is told each set-up's capacity."""

import math

from phasescope.analysis.figures.capacity import Capacity, Sizing
from phasescope.events import SearchResult
from phasescope.tune.outcome import Outcome, with_results
from phasescope.tune.trial import Trial


class ToldLab:
    """`capacity(values, start)` gives the users held, or None for a server that fails. A trial takes a minute."""

    def __init__(self, capacity, budget_s=math.inf, leads=lambda setup: []):
        self.capacity, self.left_s, self.leads, self.order = capacity, budget_s, leads, []

    def measure(self, setup, round_number, aim):
        users = self.capacity(setup.values, len(self.order))
        self.order.append(next(iter(setup.values.values()), None))
        self.left_s -= 60
        if users is None:
            return Trial(round=round_number, seconds=60, error="It failed.\nout of memory")
        if aim.floor and users < aim.floor:
            search = SearchResult("concurrency", None, round(aim.floor), True)
            return Trial(round=round_number, seconds=60, search=search, dropped=True)
        search = SearchResult("concurrency", users or None, users + 1, True)
        capacity = Capacity(by="concurrency", best=users, output_tok_s=10 * users) if users else None
        return Trial(round=round_number, seconds=60, search=search, capacity=capacity)


def outcome_of(tuner):
    empty = Outcome(started_at="", workload="", slo="TTFT ≤ 1 s", by="concurrency", folder="", budget_s=1)
    return with_results(empty, tuner, Sizing(), lambda values: (values, "serve"))
