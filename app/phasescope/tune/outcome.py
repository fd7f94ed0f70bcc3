"""What an experiment came to. Its JSON form is a public interface: fields are added, never changed."""

from collections.abc import Callable
from string import ascii_uppercase
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, Sizing, load_text, sized
from phasescope.analysis.figures.summary import SCHEMA
from phasescope.display import change_text, plain
from phasescope.pacing.bracket import By
from phasescope.servers.engines import engine_named
from phasescope.tune.command import Values
from phasescope.tune.finals import FEWEST_ROUNDS, Ranking
from phasescope.tune.trial import Setup, Trial
from phasescope.tune.tuner import Tuner
from phasescope.version import __version__

Standing = Literal["best", "tied", "beaten", "behind", "dropped", "failed", "untried"]
Ending = Literal["running", "complete", "budget", "interrupted"]


class SetupResult(Struct, frozen=True, kw_only=True):
    name: str  # a letter
    values: dict[str, str | int | float | bool]
    command: str  # with its secrets masked
    standing: Standing  # "beaten" is proven in the finals, and "behind" rests on one search
    error: str | None
    reason: str
    predicted: float | None
    capacity: Capacity | None  # None unless it was measured
    misses_at: float | None  # the lowest load at which it missed the SLO
    limit: str
    verdict: str
    trials: list[Trial]


class Outcome(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    version: str = __version__
    started_at: str
    workload: str
    think_time: str | None = None
    slo: str
    by: By
    folder: str  # of the recordings
    budget_s: float
    elapsed_s: float = 0
    ending: Ending = "running"
    simulated: bool = False
    model: str = ""
    starts: int = 0  # of the server
    best: SetupResult | None = None
    confirmed: bool = False  # the finals had enough rounds to tell a win from a tie
    tie: bool = False
    message: str = ""
    setups: tuple[SetupResult, ...] = ()


def name_of(index: int) -> str:
    lap, letter = divmod(index, len(ascii_uppercase))
    return f"{ascii_uppercase[letter]}{lap + 1 if lap else ''}"


def values_text(values: Values) -> str:
    """As in "batch=64", or "--max-num-seqs 16 --enable-prefix-caching"."""
    parts = []
    for name, value in values.items():
        if isinstance(value, bool):
            parts.append(name if value else f"without {name}")
        else:
            parts.append(f"{name} {value}" if name.startswith("-") else f"{name}={value}")
    return plain(" ".join(parts)) or "as given"


def with_results(
    outcome: Outcome, tuner: Tuner, sizing: Sizing, show: Callable[[Values], tuple[Values, str]]
) -> Outcome:
    """`show` gives a set-up's values and its command without their secrets."""
    ranking = tuner.ranking()
    if ranking and not ranking.best.load:
        ranking = None
    confirmed = ranking is not None and _is_confirmed(ranking)
    results = {
        setup: _result(setup, name_of(index), _standing(setup, ranking, confirmed), sizing, *show(setup.values))
        for index, setup in enumerate(tuner.setups)
    }
    trials = [trial for setup in tuner.setups for trial in setup.trials]
    return replace(
        outcome,
        simulated=any(engine_named(trial.server).is_simulated for trial in trials),
        model=next((trial.model for trial in trials if trial.model), ""),
        starts=len(trials),
        best=ranking and results[ranking.best],
        confirmed=confirmed,
        tie=bool(confirmed and ranking and ranking.tied),
        message=_message(tuner, ranking, results, outcome.by),
        setups=tuple(results.values()),
    )


def _is_confirmed(ranking: Ranking) -> bool:
    return all(len(setup.finals) >= FEWEST_ROUNDS for setup in (ranking.best, *ranking.tied))


def _standing(setup: Setup, ranking: Ranking | None, confirmed: bool) -> Standing:
    if setup.error:
        return "failed"
    if not setup.trials:
        return "untried"
    if not setup.is_measured:
        return "dropped"
    if ranking and setup is ranking.best:
        return "best"
    if ranking and setup in ranking.beaten:
        return "beaten"
    return "tied" if confirmed and ranking and setup in ranking.tied else "behind"


def _result(setup: Setup, name: str, standing: Standing, sizing: Sizing, values: Values, command: str) -> SetupResult:
    search = None if setup.error else setup.search
    typical = next((trial for trial in setup.counted if search and trial.load == setup.load), None)
    capacity = None
    if search and typical and typical.capacity:
        capacity = sized(replace(typical.capacity, range=search.range), sizing)
    return SetupResult(
        name=name,
        values=dict(values),
        command=command,
        standing=standing,
        error=setup.error,
        reason=setup.reason,
        predicted=setup.predicted,
        capacity=capacity,
        misses_at=search.first_failing if search else None,
        limit=typical.limit if typical else "",
        verdict=typical.verdict if typical else "",
        trials=list(setup.trials),
    )


def _message(tuner: Tuner, ranking: Ranking | None, results: dict[Setup, SetupResult], by: By) -> str:
    if ranking is None:
        if any(setup.is_measured for setup in tuner.setups):
            return "No set-up met the SLO at any load."
        return "No set-up could be measured."
    best = ranking.best
    name = results[best].name
    bound = "at most " if best.search and best.search.upper_bound else "at least " * (results[best].misses_at is None)
    sentences = [f"{name} holds {bound}{load_text(by, best.load)} within the SLO."]
    for other in ranking.beaten:
        start = " (the starting point)" * (other is tuner.starting_point)
        sentences.append(f"It beat {results[other].name}{start} beyond noise{_gain_text(best, other)}.")
    tied = " and ".join(results[other].name for other in ranking.tied)
    if tied and _is_confirmed(ranking):
        sentences.append(f"It is tied with {tied}: run in alternation, they did not differ beyond noise.")
    elif tied:
        sentences.append(f"Its lead over {tied} is not confirmed, and may be the machine's drift.")
    for other in tuner.setups:
        if other.is_measured and not other.finals and other.load > best.load:
            sentences.append(f"{results[other].name}'s figure is of its first search, which was not of the best two.")
    sentences += [f"In {name}'s last search: {each.message}" for each in best.trials[-1].warnings]
    return " ".join(sentences)


def _gain_text(best: Setup, other: Setup) -> str:
    gain = f", by {change_text(best.load / other.load - 1)}" if best.load > other.load > 0 else ""
    return f"{gain} in {min(len(best.finals), len(other.finals))} alternating rounds"
