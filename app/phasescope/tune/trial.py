"""One start of a server with one search on it, and the set-up that such trials measure."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.capacity import Capacity
from phasescope.analysis.figures.searches import result_of_repeats
from phasescope.analysis.figures.slo import limit_title
from phasescope.analysis.figures.summary import RunWarning, Summary
from phasescope.analysis.live.curve import CurvePoint, curve_of
from phasescope.analysis.sentences import slow_cause_text
from phasescope.events import SearchResult
from phasescope.tune.command import Values

FIRST_LOOK = 0  # the round of a set-up's first trial. The finals are the rounds from 1.

_SHORTENED = ("clipped", "prompts_cut")
_ANOTHER_LOAD = (*_SHORTENED, "short_answers", "cached_prompts", "dataset_repeats", "other_traffic", "short_level")


class Trial(Struct, frozen=True, kw_only=True):
    """Its JSON form is a public interface: fields are added, never changed."""

    round: int
    seconds: float  # from the server's start to its end
    recording: str | None = None
    error: str | None = None  # with the end of the server's log
    log: str | None = None  # the file with more of it
    server: str | None = None
    model: str = ""
    search: SearchResult | None = None  # None after an error
    dropped: bool = False  # it missed the SLO well below the leader's capacity, so no lower load was tried
    capacity: Capacity | None = None
    # The rest is of the lowest load that missed the SLO.
    limit: str = ""  # such as "TTFT: queue for the batch limit"
    verdict: str = ""
    advice: tuple[Advice, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    context_tokens: int | None = None
    warnings: tuple[RunWarning, ...] = ()  # that the load was not the one asked for

    @property
    def never_started(self) -> bool:
        """It failed before any load, which may be for a reason that passes, such as a GPU that was in use."""
        return bool(self.error) and self.recording is None

    @property
    def load(self) -> float:
        return (self.search and self.search.best) or 0


def trial_of(summary: Summary, round_number: int, seconds: float, recording: str | None, floor: float | None) -> Trial:
    """Of a search that came to its end."""
    search = summary.search
    assert search
    missed = [level.diagnosis for level in summary.levels if level.setting.load == search.first_failing]
    limit = verdict = ""
    advice: tuple[Advice, ...] = ()
    if missed:
        diagnosis = missed[-1]
        limit = ": ".join(filter(None, [limit_title(diagnosis.limit or ""), slow_cause_text(diagnosis)]))
        verdict = diagnosis.answer
        advice = tuple(diagnosis.advice)
    return Trial(
        round=round_number,
        seconds=round(seconds, 1),
        recording=recording,
        server=summary.target.server,
        model=summary.target.model,
        search=search,
        dropped=floor is not None and search.best is None,
        capacity=summary.capacity,
        limit=limit,
        verdict=verdict,
        advice=advice,
        curve=tuple(curve_of(summary.levels)),
        context_tokens=summary.target.context_tokens,
        warnings=tuple(each for each in summary.warnings if each.kind in _ANOTHER_LOAD),
    )


def failed_if_shortened(trial: Trial, earlier: Iterable[Trial]) -> Trial:
    """A set-up must not win by a smaller context, which gives it less work."""
    longest = max((each.context_tokens or 0 for each in earlier), default=0)
    shortened = [each.message for each in trial.warnings if each.kind in _SHORTENED]
    if not (shortened and (trial.context_tokens or longest) < longest):
        return trial
    fix = f"Another set-up had {longest:,}. On llama.cpp, raise --ctx-size with --parallel."
    return replace(trial, search=None, capacity=None, error=f"{shortened[0]} {fix}")


@dataclass(eq=False)
class Setup:
    values: Values
    reason: str = ""  # why the tuner chose it by itself
    predicted: float | None = None  # its capacity, by the model
    trials: list[Trial] = field(default_factory=list)

    @property
    def error(self) -> str | None:
        """A set-up that failed once cannot be recommended."""
        return next((trial.error for trial in self.trials if trial.error), None)

    @property
    def is_measured(self) -> bool:
        return bool(self.trials) and not (self.error or self.trials[0].dropped)

    @property
    def finals(self) -> list[Trial]:
        return self.trials[1:]

    @property
    def counted(self) -> list[Trial]:
        """A first look chose the finalists, so it flatters them, and counts only while there is nothing else."""
        return self.finals or self.trials

    @property
    def search(self) -> SearchResult | None:
        """Of the counted trials together."""
        results = [trial.search for trial in self.counted if trial.search]
        if len(results) < 2:
            return next(iter(results), None)
        together = result_of_repeats(results)
        if len(results) == 2:  # their confidence interval would be too wide to say anything
            return replace(together, interval=(min(together.repeats), max(together.repeats)))
        return together

    @property
    def load(self) -> float:
        """Its capacity, by which it is ranked and shown: the median of the counted trials, or the lower of two."""
        search = self.search
        return (search and search.best) or 0
