"""An SLO's limits as figures, and its result in words."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from phasescope.analysis.figures.catalog import END_TO_END, FIRST_ANSWER, ITL, TPOT, TTFT, Figure, figures_for
from phasescope.analysis.figures.intervals import PERCENTILES
from phasescope.analysis.figures.summary import Figures, SloResult
from phasescope.analysis.fold.slo import FAILED
from phasescope.display import milliseconds, percent, percent_against, target_percent
from phasescope.profile.model import LIMIT_NAMES

_LIMITED = {"ttft": TTFT, "first_answer": FIRST_ANSWER, "tpot": TPOT, "e2e": END_TO_END, "itl": ITL, "stall": ITL}
_TITLES = {
    "first_answer": "first answer",
    "stall": "stall",
    "failed": "errors",
    "turned_away": "turned away",
    "no_answer": "no answer",
}


def limit_title(name: str) -> str:
    """`name` is that of a limit, or another reason for a miss, such as "failed"."""
    return _TITLES.get(name, name.upper())


def limit_figure(name: str, target: float) -> Figure:
    """The figure that says by how much a limit is missed: the percentile nearest to the share that must meet it."""
    if name == "stall":
        return ITL.figure("max")
    if name == "itl":  # the limit itself is on each request's p95 gap
        return ITL.figure("p95")
    nearest = min(PERCENTILES, key=lambda statistic: abs(PERCENTILES[statistic] - target))
    return _LIMITED[name].figure(nearest)


def headline_figures(figures: Figures | None) -> list[Figure]:
    """The big figures, in the order in which a request meets them."""
    usual = [figure for figure in figures_for([figures] if figures else []) if figure.headline]
    return sorted(usual, key=lambda figure: ("whole", "prefill", "decode").index(figure.phase))


def limits_text(limits_ms: Mapping[str, float]) -> str:
    return ", ".join(f"{limit_title(name)} ≤ {milliseconds(limit_ms)}" for name, limit_ms in limits_ms.items())


def slo_text(limits_ms: Mapping[str, float], target: float, error_limit: float | None) -> str:
    text = f"{limits_text(limits_ms) or 'no common limit'} for {target_percent(target)} of requests"
    if error_limit is None:
        return text
    errors = f"errors ≤ {target_percent(error_limit)}"
    return f"{text}, and {errors}" if limits_ms else errors


def errors_text(slo: SloResult) -> str:
    """For an SLO with a limit on errors."""
    limit = slo.error_limit or 0
    return f"{percent_against(slo.error_share, limit)} of requests failed, and the limit is {target_percent(limit)}"


def missed_limits(slo: SloResult) -> list[str]:
    """Why the SLO was missed, the most frequent reason first. Empty if it was not.

    These are the reasons that would each miss it alone. If none would, all of them share the blame.
    """
    if slo.met is not False:
        return []
    reasons = sorted(slo.misses, key=lambda name: -slo.misses[name])
    allowed = (1 - slo.target) * slo.judged
    if slo.error_limit is not None and not slo.has_too_many_errors:
        reasons = [name for name in reasons if name != FAILED] or reasons
    alone = [name for name in reasons if slo.misses[name] > allowed or (name == FAILED and slo.has_too_many_errors)]
    return alone or reasons


class Miss(NamedTuple):
    """The share of requests that broke one limit, or failed. The SLO judges this, and a percentile can disagree."""

    name: str
    share: str
    limit_ms: float | None  # None where the classes have different ones
    decides: bool  # the SLO was missed for it
    error_limit: float | None = None

    @property
    def limit(self) -> str:
        return "its limit" if self.limit_ms is None else milliseconds(self.limit_ms)

    @property
    def what(self) -> str:
        """As in "TTFT over 2.00 s"."""
        if self.error_limit is not None:
            return f"failed ({target_percent(self.error_limit)} may)"
        if self.name not in LIMIT_NAMES:
            return self.name.replace("_", " ")
        return f"{limit_title(self.name)} over {self.limit}"


def misses_of(slo: SloResult | None, classes: Iterable[Figures]) -> list[Miss]:
    """One for each limit, the most frequent first. `classes` are those that the result is made of."""
    if slo is None or not slo.judged:
        return []
    own_limits = [each.slo.limits_ms for each in classes if each.slo]
    counts = dict.fromkeys(slo.limits_ms, 0) | slo.misses
    if slo.error_limit is not None:
        counts.setdefault(FAILED, 0)
    misses = []
    for name in sorted(counts, key=lambda name: -counts[name]):
        if name == FAILED and slo.error_limit is not None:
            share = percent_against(slo.error_share, slo.error_limit)
            misses.append(Miss(name, share, None, slo.has_too_many_errors, slo.error_limit))
            continue
        limit_ms = slo.limits_ms.get(name)
        if any(limits.get(name) != limit_ms for limits in own_limits):
            limit_ms = None
        share = percent_against(counts[name] / slo.judged, 1 - slo.target)
        misses.append(Miss(name, share, limit_ms, name in missed_limits(slo)))
    return misses


def misses_text(slo: SloResult, classes: Iterable[Figures]) -> str:
    return "; ".join(f"{miss.what}: {miss.share}" for miss in misses_of(slo, classes))


def missed_text(slo: SloResult) -> str:
    """As in "TTFT, TPOT"."""
    return ", ".join(map(limit_title, missed_limits(slo)))


def attainment_text(slo: SloResult) -> str:
    """As in "97% ✓"."""
    if slo.met is None:
        return percent(None)
    return f"{percent_against(slo.attainment, slo.target)} {'✓' if slo.met else '✗'}"
