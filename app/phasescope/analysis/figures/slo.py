"""An SLO's limits as figures, and its result in words."""

from phasescope.analysis.figures.catalog import END_TO_END, ITL, TPOT, TTFT, Figure, figures_for
from phasescope.analysis.figures.intervals import PERCENTILES
from phasescope.analysis.figures.summary import Figures, SloResult
from phasescope.display import milliseconds, percent

_LIMITED = {"ttft": TTFT, "tpot": TPOT, "e2e": END_TO_END, "itl": ITL, "stall": ITL}
_TITLES = {"stall": "stall", "failed": "errors"}
# The limits on single gaps, which alone belong on their histogram. TPOT is a mean over an answer.
GAP_LIMITS = ("itl", "stall")


def limit_title(name: str) -> str:
    """`name` is that of a limit, or "failed"."""
    return _TITLES.get(name, name.upper())


def limit_figure(name: str, target: float) -> Figure:
    """The figure to hold against a limit: the percentile nearest to the share of requests that must meet it."""
    if name == "stall":
        return ITL.figure("max")
    if name == "itl":  # the limit itself is on each request's p95 gap
        return ITL.figure("p95")
    nearest = min(PERCENTILES, key=lambda statistic: abs(PERCENTILES[statistic] - target))
    return _LIMITED[name].figure(nearest)


def limit_for(figure: Figure, slo: SloResult | None) -> float | None:
    """The limit in milliseconds that this figure is held against, if there is one."""
    if slo is None:
        return None
    for name, limit_ms in slo.limits_ms.items():
        if limit_figure(name, slo.target).key == figure.key:
            return limit_ms
    return None


def headline_figures(figures: Figures) -> list[Figure]:
    """The big figures, in the order in which a request meets them. Each limit of the SLO has its own."""
    usual = [figure for figure in figures_for([figures]) if figure.headline]
    limited = []
    if figures.slo:
        limited = [limit_figure(name, figures.slo.target) for name in figures.slo.limits_ms]
    replaced = {figure.heading[0] for figure in limited}  # one statistic of a latency is enough
    kept = [figure for figure in usual if figure.heading[0] not in replaced]
    return sorted(kept + limited, key=_place_in_a_request)


def _place_in_a_request(figure: Figure) -> int:
    if figure.phase == "whole" and figure.unit != "ms":
        return 0
    return ("prefill", "decode", "whole").index(figure.phase) + 1


def limits_text(slo: SloResult) -> str:
    return ", ".join(f"{limit_title(name)} ≤ {milliseconds(limit_ms)}" for name, limit_ms in slo.limits_ms.items())


def missed_limits(slo: SloResult) -> list[str]:
    """Why the SLO was missed, the most frequent reason first. Empty if it was not.

    These are the reasons that would each miss it alone. If none would, all of them share the blame.
    """
    if slo.met is not False:
        return []
    reasons = sorted(slo.misses, key=lambda name: -slo.misses[name])
    allowed = (1 - slo.target) * slo.judged
    return [name for name in reasons if slo.misses[name] > allowed] or reasons


def missed_text(slo: SloResult) -> str:
    """As in "TTFT, TPOT"."""
    return ", ".join(map(limit_title, missed_limits(slo)))


def attainment_text(slo: SloResult) -> str:
    """As in "97% ✓"."""
    if slo.met is None:
        return percent(None)
    return f"{percent(slo.attainment)} {'✓' if slo.met else '✗'}"
