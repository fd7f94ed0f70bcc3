"""One sentence on what the last change of load or settings did."""

from collections.abc import Iterator

from phasescope.analysis.compare.differences import cached_share, difference_in
from phasescope.analysis.figures.catalog import ITL_P99, THROUGHPUT, TTFT_P50, TTFT_P95, USER_SPEED, Figure
from phasescope.analysis.figures.summary import Figures, Level
from phasescope.analysis.live.snapshot import LevelView
from phasescope.display import change_text, percent

# The tail of the gaps moves with every change of load, so it is news only beyond this factor.
_NOTABLE_ITL_FACTOR = 1.5
_MAX_CLAUSES = 3


def story(before: LevelView | None, after: LevelView, *, finished: bool = False) -> str:
    """Its clauses are joined by commas, the most important first."""
    if not after.figures.tokens.output and finished:
        return f"{after.label}: no token arrived."
    if not after.figures.tokens.output:
        return f"{after.label}: waiting for the first token."
    throughput = difference_in(THROUGHPUT, before.figures, after.figures) if before else None
    if before is None or throughput is None:
        return f"{after.label}: {', '.join(_description(after.figures))}."

    changes = _latency_changes(before.figures, after.figures)
    if throughput.clear:
        clauses = [f"throughput {change_text(throughput.change)}", *changes]
    elif throughput.small:
        clauses = ["throughput about the same", *changes]
    elif finished:
        clauses = [*changes, "too few samples to tell whether throughput changed"]
    else:
        clauses = [*changes, "too early to tell whether throughput changed"]
    return f"{_move(before.label, after.label)}: {', '.join(clauses[:_MAX_CLAUSES])}."


def withheld_story(baseline: Level, level: Level) -> str:
    warmer, colder = sorted((baseline, level), key=cached_share, reverse=True)
    run = "this run" if warmer is level else "the baseline"
    shares = f"{percent(cached_share(warmer))} of prompt tokens cached against {percent(cached_share(colder))}"
    return f"{level.label}: not compared as {run} had a warmer cache, with {shares}."


def _description(figures: Figures) -> Iterator[str]:
    yield f"{THROUGHPUT.text_of(figures)} in total"
    if USER_SPEED.read(figures).number:
        yield f"{USER_SPEED.text_of(figures)} per user"
    if TTFT_P50.read(figures).number is not None:
        yield f"median TTFT {TTFT_P50.text_of(figures)}"


def _latency_changes(before: Figures, after: Figures) -> list[str]:
    ttft = TTFT_P95
    if ttft.read(before).thin or ttft.read(after).thin:
        ttft = TTFT_P50
    clauses = _clear_change(ttft, before, after)
    speed = difference_in(USER_SPEED, before, after)
    if speed and speed.clear:
        clauses.append(f"each user {percent(abs(speed.change))} {'faster' if speed.change > 0 else 'slower'}")
    return clauses + _clear_change(ITL_P99, before, after, _NOTABLE_ITL_FACTOR)


def _clear_change(figure: Figure, before: Figures, after: Figures, least_factor: float = 1) -> list[str]:
    difference = difference_in(figure, before, after)
    if difference is None or not difference.clear or 1 / least_factor < 1 + difference.change < least_factor:
        return []
    bounded = figure.read(before).lower_bound or figure.read(after).lower_bound
    return [f"{figure.title} {_up_or_down(difference.change)}{' or more' * bounded}"]


def _up_or_down(change: float) -> str:
    return f"{'up' if change > 0 else 'down'} {change_text(change).lstrip('+-')}"


def _move(before: str, after: str) -> str:
    """Says a shared unit once, as in "16 → 32 users"."""
    if before == after:
        return f"{after}, again"
    if after.startswith(f"{before}, "):
        return f"With {after.removeprefix(f'{before}, ')}"
    old_load, _, old_rest = before.partition(" ")
    new_rest = after.partition(" ")[2]
    if old_rest.replace("users", "user") == new_rest.replace("users", "user"):
        return f"{old_load} → {after}"
    return f"{before} → {after}"
