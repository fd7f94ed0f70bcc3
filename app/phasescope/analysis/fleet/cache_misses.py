"""What it costs that requests which share a prefix are sent to different replicas."""

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.start import wait_totals
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.summary import KnownBy
from phasescope.analysis.fleet.findings import Finding, fleet_advice
from phasescope.analysis.fold.counters import PrefixCounts
from phasescope.display import milliseconds, percent

_FEWEST_SHARING = 5
_MOVED_SHARE = 0.3  # of the requests that share a prefix. A router that follows prefixes moves a few, to even the load.
_COSTLY_SHARE = 0.1  # of the time that a request's own start takes
_CONFIRMED_SHARE = 0.3  # of what a miss costs on the idle server


def miss_cost_us(prefixes: PrefixCounts, whole: Evidence, known_by: KnownBy) -> float | None:
    """What a request loses by being sent apart. None unless the replicas are seen to cache prefixes."""
    apart, kept = prefixes.apart_ttft_us, prefixes.kept_ttft_us
    if len(apart) < _FEWEST_SHARING or not whole.config.caches_prefixes:
        return None
    measured_us = apart.median() - kept.median() if len(kept) >= _FEWEST_SHARING else None
    priced_us = prefixes.cost_us / prefixes.priced if 2 * prefixes.priced >= len(apart) else None
    if prefixes.kept_hits:
        caches = True
    elif measured_us is None:
        caches = known_by != "timing" and not prefixes.kept_told
    else:
        caches = not prefixes.kept_told and measured_us > _CONFIRMED_SHARE * (priced_us or apart.median())
    cost_us = measured_us if priced_us is None else priced_us
    return max(0, cost_us) if caches and cost_us is not None else None


def mean_cost_us(prefixes: PrefixCounts, miss_us: float, whole: Evidence) -> float:
    ended = sum(len(turn.ttft_us) for turn in whole.requests.by_turn.values())
    return miss_us * len(prefixes.apart_ttft_us) / max(1, ended)


def cache_misses(prefixes: PrefixCounts, miss_us: float | None, whole: Evidence) -> Finding | None:
    if miss_us is None:
        return None
    apart = len(prefixes.apart_ttft_us)
    sharing = apart + len(prefixes.kept_ttft_us)
    totals = wait_totals(whole)
    start_us = ((totals.overhead_us + totals.prefill_us) or totals.whole_us) / max(1, whole.waits.count)
    mean_us = mean_cost_us(prefixes, miss_us, whole)
    if prefixes.moved < _MOVED_SHARE * sharing or mean_us < _COSTLY_SHARE * start_us:
        return None
    evidence = (
        f"{percent(apart / sharing)} of the requests that share a prefix went to a replica that lacked it. Each lost "
        f"about {milliseconds(miss_us / US_PER_MS)}, which adds {milliseconds(mean_us / US_PER_MS)} to the mean TTFT."
    )
    action = (
        "route by prefix, or by a session id (--session-header sends one), so that a conversation stays on one replica"
    )
    return Finding("cache_misses", "start", evidence, [fleet_advice(action, "on", "the load gets less even", "start")])
