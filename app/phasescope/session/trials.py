"""The measured levels of a search: whether each passed, which of them count, and how sure the result is.

Only a miss that the load caused may become an end of the bracket. A miss that an outage would explain is tried once
more, as is a level in which the client fell behind, and the second trial replaces it. If the server then answers
nothing, or the client was the limit, the search stops and claims no limit there.

Levels that were measured minutes apart say nothing about a limit if the server changed between them. So the first load
is run once more at the end, and a result that rests on a changed server has low confidence.
"""

from dataclasses import dataclass, field
from typing import Literal

from phasescope.analysis.compare.differences import difference_in
from phasescope.analysis.figures.capacity import load_text
from phasescope.analysis.figures.catalog import TPOT_P50, TTFT_P50
from phasescope.analysis.figures.intervals import share_range
from phasescope.analysis.figures.searches import TOO_EASY
from phasescope.analysis.figures.slo import errors_text
from phasescope.analysis.figures.summary import Level, SloResult
from phasescope.display import counted, percent
from phasescope.events import SearchResult
from phasescope.pacing.bracket import Bracket, By, rounded_load

Confidence = Literal["high", "medium", "low"]

_PRECISION = 1.08  # the bracket is closed when its ends are this near
_LOWEST_RATE_SHARE = 1 / 64  # of the first rate tried
_LONG_STRIDE = 4  # while every request is good. A level far past the limit is cut short, so it costs little.
_SHORT_STRIDE = 2
_FEWEST_JUDGED = 8  # requests, below which no attainment means anything
_DRIFT = 1.2  # a latency that changed by less moves the limit by little more than the search's precision
_DRIFT_MS = 3  # less is the client's and the network's own
_HOPELESS_MARGIN = 0.15  # below the target attainment
_HIGHEST_PROVABLE_TARGET = 0.99  # no sample proves 100%
# A server that sends nothing to anyone for this long, and for far longer than its median TTFT, was probably down.
_OUTAGE_SILENCE_S = 1
_OUTAGE_TTFTS = 2

_NOTHING_JUDGED = SloResult(None, None, None, target=1, judged=0, limits_ms={}, misses={})


@dataclass(frozen=True)
class Trial:
    load: float
    level: Level
    backlog_grew: bool = False
    answered: bool = True  # false if no token came. Even an overloaded server answers its first requests.
    longest_silence_s: float = 0  # with requests in flight, and no token for any of them
    client_error: str | None = None  # why the client could not send some of the requests
    sent_nothing: bool = False  # all of its users were in a pause
    too_easy: bool = False  # its prompts were shorter, or more often cached, than they would be in use

    @property
    def passed(self) -> bool:
        return bool(self.answered and self._slo.met and not self.backlog_grew)

    @property
    def significant(self) -> bool:
        """The confidence intervals of the attainment and of the errors lie on one side of their limits."""
        low, high = self.level.noise.get("attainment", (0, 1))
        fewest_errors, most_errors = _error_range(self._slo)
        error_limit = 1 if self._slo.error_limit is None else self._slo.error_limit
        if self.passed:
            errors_hold = most_errors <= max(error_limit, 1 - _HIGHEST_PROVABLE_TARGET)
            return errors_hold and low >= min(self.target, _HIGHEST_PROVABLE_TARGET)
        return self.backlog_grew or high < self.target or fewest_errors > error_limit

    @property
    def shortfall(self) -> str:
        if self.backlog_grew:
            return "the queue kept growing"
        if self._slo.has_too_many_errors:
            return errors_text(self._slo)
        return f"{percent(self.attainment)} of requests met it"

    @property
    def target(self) -> float:
        return self._slo.target

    @property
    def attainment(self) -> float | None:
        return self._slo.attainment

    @property
    def judged(self) -> int:
        return self._slo.judged

    @property
    def client_limit(self) -> str | None:
        """What held the client back, with the fix, if the server was not given this load."""
        if self.client_error and self._missed_only_by_errors:
            return f"phasescope could not send the whole load ({self.client_error})."
        if self.fell_behind:
            return "phasescope itself fell behind. Add --workers."
        return None

    @property
    def fell_behind(self) -> bool:
        return self.level.diagnosis.start.cause == "client"

    @property
    def may_be_outage(self) -> bool:
        if self.passed or self.client_limit:
            return False
        if not self.answered or self._missed_only_by_errors:
            return True
        ttft_ms = self.level.ttft_ms
        if ttft_ms is None or ttft_ms.p50 is None:
            return False
        return self.longest_silence_s > max(_OUTAGE_SILENCE_S, _OUTAGE_TTFTS * ttft_ms.p50 / 1000)

    @property
    def _slo(self) -> SloResult:
        return self.level.slo or _NOTHING_JUDGED

    @property
    def _missed_only_by_errors(self) -> bool:
        """The requests that did not fail met the SLO."""
        failed = self._slo.misses.get("failed", 0) + self._slo.misses.get("turned_away", 0)
        good = round((self.attainment or 0) * self.judged)
        return failed > 0 and not self.passed and good >= self.target * (self.judged - failed)


def _error_range(slo: SloResult) -> tuple[float, float]:
    if not slo.judged:
        return 0, 1
    return share_range((slo.error_share or 0) * slo.judged, slo.judged)


def hopeless(level: Level) -> bool:
    """So many requests have missed that the rest of the level cannot make up for them."""
    slo = level.slo
    if slo is None or slo.judged < _FEWEST_JUDGED:
        return False
    _, highest_attainment = share_range((slo.attainment or 0) * slo.judged, slo.judged)
    return highest_attainment < slo.target - _HOPELESS_MARGIN


def _drift(first: Trial, again: Trial) -> str | None:
    """In words, how the server's speed differs between two trials of one load, if noise cannot explain it."""
    # Past the limit, TTFT follows the length of the queue and of the level.
    for figure in (TPOT_P50, TTFT_P50) if first.passed else (TPOT_P50,):
        difference = difference_in(figure, first.level, again.level)
        if difference is None or not difference.clear:
            continue
        low_ms, high_ms = sorted(figure.read(each.level).number or 0 for each in (first, again))
        if high_ms > max(_DRIFT * low_ms, low_ms + _DRIFT_MS):
            return f"{figure.title} went from {figure.text_of(first.level)} to {figure.text_of(again.level)}"
    if first.passed != again.passed and first.significant and again.significant:
        return f"attainment went from {percent(first.attainment)} to {percent(again.attainment)}"
    return None


@dataclass
class Trials:
    by: By
    start: float
    most: float
    counted: list[Trial] = field(default_factory=list)
    repeating: Trial | None = None  # a first attempt that an outage, or a hiccup of this machine, may have spoiled
    outages: list[float] = field(default_factory=list)  # the loads that missed once and then passed
    predicted: float | None = None  # a model's limit. It only chooses the loads to try.
    floor: float | None = None  # the least load that is of interest

    recheck: Trial | None = None  # the first load, run again at the end

    def add(self, trial: Trial) -> None:
        if self._next_new_load() is None:
            self.recheck = trial
            return
        if (trial.may_be_outage or trial.fell_behind) and self.repeating is None:
            self.repeating = trial
            return
        if trial.passed and self.repeating and self.repeating.may_be_outage:
            self.outages.append(trial.load)
        self.repeating = None
        self.counted.append(trial)

    @property
    def best(self) -> Trial | None:
        return max((trial for trial in self.counted if trial.passed), key=lambda trial: trial.load, default=None)

    @property
    def failing(self) -> Trial | None:
        missed = [trial for trial in self.counted if trial.answered and not (trial.passed or trial.client_limit)]
        return min(missed, key=lambda trial: trial.load, default=None)

    @property
    def obstacle(self) -> str | None:
        """Why the search cannot go on, although it has not found the limit."""
        if not self.counted:
            return None
        last = self.counted[-1]
        if last.client_limit:
            return f"At {self.label(last.load)}, {last.client_limit}"
        if last.sent_nothing:
            return f"At {self.label(last.load)}, all users paused for the whole level. Give a longer --duration."
        if not last.answered:
            return f"At {self.label(last.load)}, the server answered no request, in two attempts. Check that it is up."
        return None

    def next_load(self) -> float | None:
        """None when the search is over."""
        load = self._next_new_load()
        if load is None and len(self.counted) > 1 and not (self.recheck or self.obstacle):
            return self.counted[0].load
        return load

    def _next_new_load(self) -> float | None:
        if self.repeating is not None:
            return self.repeating.load
        if self.obstacle:
            return None
        best = self.best
        failing = self.failing
        if self.floor and not best:
            return None if failing else min(rounded_load(self.by, self.floor) or 1, self.most)
        if failing and not best and failing.level.diagnosis.slo_unreachable:
            return None
        least = 1 if self.by == "concurrency" else self.start * _LOWEST_RATE_SHARE
        bracket = Bracket(self.by, self.start, least, self.most, _PRECISION, self.predicted)
        for end in filter(None, (best, failing)):
            bracket.add(end.load, end.passed)
        return bracket.next_load(_SHORT_STRIDE if best and best.attainment != 1 else _LONG_STRIDE)

    @property
    def wants_prediction(self) -> bool:
        """Several levels are still to come."""
        best = self.best
        failing = self.failing
        if best is None or self.repeating is not None or self._next_new_load() is None:
            return False
        highest_open = failing.load if failing else self.most
        return highest_open > _SHORT_STRIDE * best.load

    def label(self, load: float) -> str:
        return load_text(self.by, load)

    def result(self) -> SearchResult:
        best_load = self.best.load if self.best else None
        failing_load = self.failing.load if self.failing else None
        so_far = f"{self.label(best_load)} met the SLO. " if best_load else ""
        upcoming = self.next_load()
        if upcoming is not None:
            again = " again, since the first attempt may have been disturbed" if self.repeating else ""
            if self._next_new_load() is None:
                again = " again, to see that the server has not changed"
            message = f"{so_far}Trying {self.label(upcoming)}{again}."
            return SearchResult(self.by, best_load, failing_load, message=message)
        if self.obstacle:
            message = f"The search stopped before it found the server's limit. {so_far}{self.obstacle}"
            return SearchResult(self.by, best_load, failing_load, True, "low", message)
        confidence, reason = self._confidence()
        message = f"{self._finding()} Confidence is {confidence}: {reason}"
        if self.recheck and not self._drift():
            message += f" A second level of {self.label(self.recheck.load)} showed no change in the server."
        if self.outages:
            loads = " and ".join(map(self.label, self.outages))
            message += f" At {loads}, a first attempt missed the SLO in what looks like an outage, and a second met it."
        return SearchResult(self.by, best_load, failing_load, True, confidence, message, upper_bound=self._is_bound)

    @property
    def _is_bound(self) -> bool:
        return self.best is not None and self.best.too_easy

    def _finding(self) -> str:
        best = self.best
        failing = self.failing
        if not failing:
            conclusion = "" if self._is_bound else ", so the limit is higher"
            return f"Every load up to {self.label(self.most)} met the SLO{conclusion}."
        why = failing.shortfall
        if not best and self.floor:
            return f"No load that would matter met the SLO: at {self.label(failing.load)}, {why}."
        if not best:
            return f"No load met the SLO: at {self.label(failing.load)}, {why}."
        return f"The highest load that met the SLO is {self.label(best.load)}; at {self.label(failing.load)}, {why}."

    def _drift(self) -> str | None:
        return _drift(self.counted[0], self.recheck) if self.recheck else None

    def _confidence(self) -> tuple[Confidence, str]:
        drift = self._drift()
        if drift:
            return "low", (
                f"the server changed during the search. At {self.label(self.counted[0].load)}, {drift}. "
                "Search again when nothing else uses it."
            )
        if self._is_bound:
            return "low", TOO_EASY
        ends = [trial for trial in (self.best, self.failing) if trial]
        unsure = [trial for trial in ends if not trial.significant]
        if not unsure and len(ends) == 2:
            return "high", "both the pass and the failure are statistically significant."
        if not unsure:
            return "high", "the result is statistically significant."
        weakest = min(unsure, key=lambda trial: trial.judged)
        reason = (
            f"with {counted(weakest.judged, 'request')}, the result at {self.label(weakest.load)} is not "
            "statistically significant. A longer --duration would settle it."
        )
        # With fewer requests than this, a single miss already fails the level.
        needed = 1 / (1 - min(weakest.target, _HIGHEST_PROVABLE_TARGET))
        if weakest.judged >= max(_FEWEST_JUDGED, round(needed)):
            return "medium", reason
        return "low", reason
