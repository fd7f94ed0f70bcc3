"""The search's reasoning: which load to try next, whether a level passed, and how sure the result is."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.per_second import Floats
from phasescope.display import counted, percent
from phasescope.events import SearchResult

By = Literal["concurrency", "rate"]

_PRECISION = 1.08  # the bracket is closed when its ends are this near
_LOWEST_RATE_SHARE = 1 / 64  # of the first rate tried
_FEWEST_JUDGED = 8


@dataclass(frozen=True)
class Trial:
    load: float
    level: Level
    backlog_grew: bool = False

    @property
    def passed(self) -> bool:
        return bool(self.level.slo and self.level.slo.met) and not self.backlog_grew

    @property
    def clear(self) -> bool:
        """Chance alone could not have turned its outcome round."""
        low, high = self.level.noise.get("attainment", (0, 1))
        target = self.level.slo.target if self.level.slo else 1
        return self.backlog_grew or (low >= min(target, 0.99) if self.passed else high < target)

    @property
    def judged(self) -> int:
        return self.level.slo.judged if self.level.slo else 0


def hopeless(level: Level) -> bool:
    """So many requests have missed that the rest of the level cannot make up for them."""
    slo = level.slo
    return bool(slo and slo.judged >= _FEWEST_JUDGED and level.noise["attainment"][1] < slo.target - 0.15)


def server_lost(level: Level) -> bool:
    """Even an overloaded server answers the first requests after a drain, so this says nothing about the load."""
    return bool(level.requests.failed) and not (level.requests.ok or level.tokens.output)


def backlog_grows(in_flight: Floats, rate: float) -> bool:
    """By the number waiting, or in flight, in each second. The first third only fills the pipeline."""
    if len(in_flight) < 3:
        return False
    _, middle, last = (float(part.mean()) for part in np.array_split(in_flight, 3))
    arrivals = rate * len(in_flight) / 3
    # Under a steady load the number is Poisson, and a third holds one sample of it for each request's length.
    chance = math.sqrt((middle + last) * min(1, middle / arrivals))
    return last - middle > max(3 * chance, 0.03 * arrivals, 2)


@dataclass
class Bracket:
    by: By
    start: float
    most: float
    trials: list[Trial] = field(default_factory=list)

    @property
    def failing(self) -> Trial | None:
        missed = (trial for trial in self.trials if not (trial.passed or server_lost(trial.level)))
        return min(missed, key=lambda trial: trial.load, default=None)

    @property
    def lost(self) -> bool:
        return bool(self.trials) and server_lost(self.trials[-1].level)

    @property
    def best(self) -> Trial | None:
        return max((trial for trial in self.trials if trial.passed), key=lambda trial: trial.load, default=None)

    def next_load(self) -> float | None:
        best, failing = self.best, self.failing
        if self.lost or (self.trials and self.trials[-1].level.diagnosis.start.cause == "client"):
            return None
        if best and failing:
            middle = self._rounded(math.sqrt(best.load * failing.load))
            return middle if failing.load > _PRECISION * best.load and best.load < middle < failing.load else None
        if best:
            return None if best.load >= self.most else min(self.most, self._rounded(best.load * self._stride(best)))
        if failing:
            lowest = 1 if self.by == "concurrency" else self.start * _LOWEST_RATE_SHARE
            idle_fails = failing.level.diagnosis.slo_unreachable
            return None if failing.load <= lowest or idle_fails else max(lowest, self._rounded(failing.load / 4))
        return min(self.start, self.most)

    def _stride(self, best: Trial) -> int:
        """Long strides while every request is good, since a level far past the limit is cut short."""
        return 4 if best.level.slo and best.level.slo.attainment == 1 else 2

    def _rounded(self, load: float) -> float:
        return round(load) if self.by == "concurrency" else float(f"{load:.3g}")

    def label(self, load: float) -> str:
        return counted(int(load), "user") if self.by == "concurrency" else f"{load:g} req/s"

    def result(self) -> SearchResult:
        best, failing, upcoming = self.best, self.failing, self.next_load()
        loads = best.load if best else None, failing.load if failing else None
        if upcoming is not None:
            so_far = f"{self.label(best.load)} met the SLO; t" if best else "T"
            return SearchResult(self.by, *loads, message=f"{so_far}rying {self.label(upcoming)}.")
        if self.lost:
            so_far = f" Until then, {self.label(best.load)} had met the SLO." if best else ""
            stop = f"The search stopped short: at {self.label(self.trials[-1].load)} the server answered no request."
            return SearchResult(self.by, *loads, True, "low", f"{stop}{so_far} See the errors, and search again.")
        confidence, doubt = self._confidence()
        return SearchResult(self.by, *loads, True, confidence, f"{self._finding()} Confidence is {confidence}: {doubt}")

    def _finding(self) -> str:
        best, failing = self.best, self.failing
        if not failing:
            return (
                f"Every load up to {self.label(best.load if best else self.most)} met the SLO, so the limit is higher."
            )
        attainment = percent(failing.level.slo.attainment if failing.level.slo else None)
        why = "the backlog kept growing" if failing.backlog_grew else f"{attainment} of requests were good"
        if not best:
            return f"No load met the SLO: at {self.label(failing.load)}, {why}."
        return f"The highest load that met the SLO is {self.label(best.load)}; at {self.label(failing.load)}, {why}."

    def _confidence(self) -> tuple[Literal["high", "medium", "low"], str]:
        if self.trials[-1].level.diagnosis.start.cause == "client":
            return "low", "phasescope itself fell behind, so the search stopped. Add --workers."
        ends = [trial for trial in (self.best, self.failing) if trial]
        unsure = [trial for trial in ends if not trial.clear]
        if not unsure:
            return "high", "chance alone would not change the outcome at either end."
        fewest = min(unsure, key=lambda trial: trial.judged)
        target = fewest.level.slo.target if fewest.level.slo else 0
        enough = fewest.judged >= max(_FEWEST_JUDGED, min(1 / max(1 - target, 0.01), 100))
        doubt = f"with {counted(fewest.judged, 'request')}, {self.label(fewest.load)} could go either way."
        return "medium" if enough else "low", f"{doubt} A longer --duration would tell."
