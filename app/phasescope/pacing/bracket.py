"""Which load to try next in a search for the highest that passes, whether its levels are measured or predicted.

The bracket's ends are the highest load that passed and the lowest that failed. The load is multiplied until both are
known, and the bracket is then bisected. Where the limit has been predicted, the loads around it come first.
"""

import math
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from phasescope.profile.model import Setting

By = Literal["concurrency", "rate"]

_AROUND_A_PREDICTION = (1, 1.08, 1.3)
_LONGEST_JUMP = 16  # times the best load so far. A model that far out is a guess, and the server may be in use.
_NARROWS = 1.03  # a load any nearer to an end of the bracket is not worth a level


@dataclass
class Bracket:
    by: By
    start: float
    least: float
    most: float
    precision: float  # it is closed when its ends are this near
    predicted: float | None = None
    passing: float | None = None
    failing: float | None = None

    def add(self, load: float, passed: bool) -> None:
        if passed:
            self.passing = max(load, self.passing or 0)
        else:
            self.failing = min(load, self.failing or math.inf)

    def next_load(self, stride: float) -> float | None:
        """None when the search is over."""
        low = self.passing or 0
        high = self.failing or math.inf
        if high <= self.precision * low or high <= self.least:
            return None
        near = self._near_prediction(low, high)
        if near:
            return near
        smallest_move = self.by == "concurrency"
        if self.passing and self.failing:
            load = math.sqrt(low * high)
        elif self.passing:
            load = max(low * stride, low + smallest_move)
        elif self.failing:
            load = min(high / stride, high - smallest_move)
        else:
            load = self.start
        load = min(max(rounded_load(self.by, load), self.least), self.most)
        return load if low < load < high else None

    def _near_prediction(self, low: float, high: float) -> float | None:
        """The predicted limit, and then loads ever further from it, as far as they would narrow the bracket."""
        if self.predicted is None or (low and self.predicted > _LONGEST_JUMP * low):
            return None
        for factor in _AROUND_A_PREDICTION:
            for load in (self.predicted * factor, self.predicted / factor):
                load = min(rounded_load(self.by, load), self.most)
                if low * _NARROWS < load < high / _NARROWS:
                    return load
        return None


def rounded_load(by: By, load: float, digits: int = 3) -> float:
    if by == "rate":
        return float(f"{load:.{digits}g}")
    return round(load)


def setting_at(base: Setting, by: By, load: float) -> Setting:
    if by == "rate":
        return replace(base, concurrency=None, rate=load, speed=None, paused=False)
    return replace(base, concurrency=int(load), rate=None, speed=None, paused=False)


def backlog_grows(earlier: float, later: float, arrivals: float) -> bool:
    """By the mean number of requests in two parts of a level, each of which had that many arrivals."""
    # Under a steady load the number is Poisson, and a part holds one sample of it for each request's length.
    standard_error = math.sqrt((earlier + later) * min(1, earlier / max(1, arrivals)))
    # The growth must be significant, and also matter: 3% of the arrivals, and more than two requests.
    return later - earlier > max(3 * standard_error, 0.03 * arrivals, 2)
