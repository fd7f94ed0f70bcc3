"""One answer for a fleet, which comes ahead of any advice on a flag: a flag is set for all replicas alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.diagnosis.diagnose import miss_text
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.start import wait_totals
from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, Direction, Stage
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.summary import Fleet, FleetProblem, KnownBy, ReplicaChange
from phasescope.analysis.fleet.outliers import Oddity, oddities
from phasescope.analysis.fleet.reading import FleetReading, ReplicaReading
from phasescope.analysis.fold.counters import PrefixCounts, merged
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.display import counted, milliseconds, percent
from phasescope.profile.model import RequestClass
from phasescope.servers.config import Change

_AIMS = {"start": "ttft_ms.p50", "stream": "tpot_ms.p50"}
_CAUSES: dict[FleetProblem, str] = {
    "slow_replica": "a slow replica",
    "uneven_load": "uneven load",
    "cache_misses": "routing that misses the prefix caches",
    "prefill_pool": "a prefill pool that is too small",
    "decode_pool": "a decode pool that is too small",
}
_NAMES_SHOWN = 3
_FEWEST_SHARING = 5
_APART_SHARE = 0.15  # of the requests that share a prefix
_COSTLY_SHARE = 0.15  # of the time that a request's own start takes
_CONFIRMED_SHARE = 0.3  # of what a miss costs on the idle server
_LONG_QUEUE = 2  # times a request's own start
_LONG_QUEUE_US = 100_000
_IDLE_POOL = 0.5
_FEWEST_FAILURES = 5
_MOST_FAILURES = 0.8


@dataclass(frozen=True)
class _Finding:
    problem: FleetProblem
    stage: Stage
    evidence: str
    advice: list[Advice]
    outliers: Sequence[ReplicaReading] = ()
    keeps_advice: bool = False  # the usual advice follows its own


def fleet_answer(
    fold: Fold, spans: Sequence[Span], reading: FleetReading, whole: Evidence, usual: Diagnosis
) -> tuple[Fleet, Diagnosis]:
    """`usual` is the verdict by the rules for one server, on the accounts of all replicas."""
    known_by = fold.replicas.known_by
    classes = fold.info.profile.classes
    changes = [
        change
        for change in fold.replicas.changes()
        if any(span.start_us <= change.at_s * SECOND_US <= span.until(fold.now_us) for span in spans)
    ]
    prefixes = merged([each.counters.prefixes for each in reading.replicas])
    miss_us = _miss_us(prefixes, whole, known_by)
    finding = None
    if usual.start.cause != "client":
        finding = (
            _odd_replica(reading, classes, changes)
            or _cache_misses(prefixes, miss_us, whole)
            or _small_pool(reading, whole, usual)
        )
    fleet = Fleet(
        count=len({each.replica.name for each in reading.replicas if _served(each)}),
        known_by=known_by,
        replicas=[each.replica for each in reading.replicas],
        miss_cost_ms=None if miss_us is None else tidy(_mean_cost_us(prefixes, miss_us, whole) / US_PER_MS),
        unplaced=reading.unplaced,
        changes=changes,
    )
    if finding:
        names = [each.replica.name for each in finding.outliers]
        outlier = names[0] if names else None
        fleet = replace(fleet, problem=finding.problem, outlier=outlier, outliers=names, evidence=finding.evidence)
        usual = _led_by(finding, reading, whole, usual)
    return fleet, replace(usual, answer=usual.answer + _failures_aside(reading))


def _served(reading: ReplicaReading) -> bool:
    server = reading.replica.server
    return bool(reading.counters.requests.sent or reading.counters.held_us or (server and reading.replica.role))


def _led_by(finding: _Finding, reading: FleetReading, whole: Evidence, usual: Diagnosis) -> Diagnosis:
    cause = _CAUSES[finding.problem]
    slo = whole.figures.slo
    found = f"The fleet has {cause}. {finding.evidence}"
    explains = _explains(finding, reading, usual)
    if usual.limit and explains:
        answer = f"{miss_text(whole, usual.limit)} The cause is {cause}. {finding.evidence}"
    elif usual.limit:
        answer = f"{found} That is not all: {usual.answer}"
    elif slo and slo.met:
        answer = f"The SLO is met, but the fleet has {cause}. {finding.evidence}"
    else:
        answer = found if usual.slow or not whole.requests.failed else f"{found} {usual.answer}"
    advice = finding.advice
    if finding.keeps_advice or (usual.limit and not explains):
        changed = {each.change.setting for each in advice if each.change}
        advice = advice + [each for each in usual.advice if not (each.change and each.change.setting in changed)]
    return replace(usual, answer=answer, advice=advice, slow=usual.slow if usual.limit else finding.stage)


def _explains(finding: _Finding, reading: FleetReading, usual: Diagnosis) -> bool:
    """Whether the SLO might be met without the problem."""
    if usual.slo_unreachable and not finding.outliers:
        return False
    if not finding.outliers:
        return usual.slow == finding.stage
    pool = reading.pool(prefills=finding.outliers[0].replica.role == "prefill")
    results = [each.replica.slo for each in pool if not any(each is odd for odd in finding.outliers)]
    judged = [each for each in results if each and each.judged]
    return sum((each.attainment or 0) * each.judged - each.target * each.judged for each in judged) >= 0


def _odd_replica(
    reading: FleetReading, classes: Sequence[RequestClass], changes: Sequence[ReplicaChange]
) -> _Finding | None:
    passing = {change.name for change in changes}
    for prefills in (False, True):
        pool = reading.pool(prefills)
        found = oddities(pool, classes)
        if found and not (found[0].problem == "uneven_load" and passing):  # one that came late has had fewer
            return _finding_of(found, pool)
    return None


def _finding_of(found: Sequence[Oddity], pool: Sequence[ReplicaReading]) -> _Finding:
    worst, *more = found
    name = worst.reading.replica.name
    evidence = f"{name} {worst.words}."
    misses = [each.counters.requests.bad for each in pool]
    if own_misses := worst.reading.counters.requests.bad:
        evidence += f" It has {own_misses:,} of the {counted(sum(misses), 'request')} that missed the SLO."
    if more:
        names = [each.reading.replica.name for each in more[:_NAMES_SHOWN]]
        names += [f"{len(more) - _NAMES_SHOWN} more"] * (len(more) > _NAMES_SHOWN)
        evidence += f" The same goes for {', '.join(names)}."
    if worst.problem == "uneven_load":
        action = "route each request to the least loaded replica, or check the router's weights and stickiness"
        advice = [_advice(action, "on", "shared prefixes may then miss the cache", worst.stage)]
    elif worst.is_limited:
        action = f"give {name} the same batch limit and KV cache as the other replicas"
        advice = [_advice(action, "raise", "it needs as much memory as they have", worst.stage)]
    else:
        action = f"take {name} out of the fleet, and check its GPU, its neighbours and its flags"
        advice = [_advice(action, "off", "the others get its load", worst.stage)]
    if worst.problem == "slow_replica" and worst.reading.replica.in_flight > 1.5 * min(
        each.replica.in_flight for each in pool
    ):
        action = "until then, route each request to the least loaded replica"
        advice.append(_advice(action, "on", "fewer requests are slow, but some still are", worst.stage))
    return _Finding(worst.problem, worst.stage, evidence, advice, [each.reading for each in found])


def _advice(action: str, direction: Direction, tradeoff: str, stage: Stage, change: Change | None = None) -> Advice:
    return Advice(action, None, direction, None, tradeoff, _AIMS[stage], change=change)


def _miss_us(prefixes: PrefixCounts, whole: Evidence, known_by: KnownBy) -> float | None:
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


def _mean_cost_us(prefixes: PrefixCounts, miss_us: float, whole: Evidence) -> float:
    ended = sum(len(turn.ttft_us) for turn in whole.requests.by_turn.values())
    return miss_us * len(prefixes.apart_ttft_us) / max(1, ended)


def _cache_misses(prefixes: PrefixCounts, miss_us: float | None, whole: Evidence) -> _Finding | None:
    if miss_us is None:
        return None
    apart = len(prefixes.apart_ttft_us)
    share = apart / (apart + len(prefixes.kept_ttft_us))
    totals = wait_totals(whole)
    start_us = ((totals.overhead_us + totals.prefill_us) or totals.whole_us) / max(1, whole.waits.count)
    mean_us = _mean_cost_us(prefixes, miss_us, whole)
    if share < _APART_SHARE or mean_us < _COSTLY_SHARE * start_us:
        return None
    evidence = (
        f"{percent(share)} of the requests that share a prefix went to a replica that did not have it. Each lost about "
        f"{milliseconds(miss_us / US_PER_MS)}, which adds {milliseconds(mean_us / US_PER_MS)} to the mean TTFT."
    )
    action = (
        "route by prefix, or by a session id (--session-header sends one), so that a conversation stays on one replica"
    )
    return _Finding("cache_misses", "start", evidence, [_advice(action, "on", "the load gets less even", "start")])


def _small_pool(reading: FleetReading, whole: Evidence, usual: Diagnosis) -> _Finding | None:
    if not reading.config.prefill_pool or not whole.waits.count:
        return None
    totals = wait_totals(whole)
    own_us = totals.overhead_us + totals.prefill_us
    long_queue = totals.queue_us > max(_LONG_QUEUE * own_us, _LONG_QUEUE_US * whole.waits.count)
    queues = usual.start.cause == "queue" and usual.start.waits_for != "cap" and (long_queue or usual.slow == "start")
    slow_streams = usual.slow == "stream" and usual.stream.cause in ("decode", "cache_pressure")
    prefill, decode = reading.config.prefill_pool, whole.replicas
    shares = [each.replica.prefill_share for each in reading.pool(True) if each.replica.prefill_share is not None]
    busy = sum(shares) / len(shares) if shares else None
    prefill_text = f"The {counted(prefill, 'prefill worker')}" + (
        "" if busy is None else f", busy {percent(busy)} of the time,"
    )
    if queues and usual.start.waits_for == "prefill" and not (slow_streams and usual.limit):
        queue = milliseconds(totals.queue_us / whole.waits.count / US_PER_MS)
        evidence = f"{prefill_text} cannot keep up: requests wait {queue} behind other prompts, on average."
        advice = _pool_advice("prefill", Change("prefill_workers", prefill + 1), "decode" * (decode > 1), "start")
        return _Finding("prefill_pool", "start", evidence, advice)
    if not ((queues and usual.start.waits_for != "step") or (slow_streams and not usual.slo_unreachable)):
        return None
    stage: Stage = "stream" if slow_streams else "start"
    evidence = f"On the {counted(decode, 'decode worker')}: {getattr(usual, stage).evidence}"
    if busy is not None:
        evidence += f" The prefill pool is busy {percent(busy)} of the time."
    spare = prefill > 1 and busy is not None and busy * prefill / (prefill - 1) < 1 - _IDLE_POOL / 2
    advice = _pool_advice("decode", Change("replicas", decode + 1), "prefill" * spare, stage)
    return _Finding("decode_pool", stage, evidence, advice, keeps_advice=True)


def _pool_advice(pool: str, change: Change, giver: str, stage: Stage) -> list[Advice]:
    advice = [_advice(f"add a {pool} worker", "raise", "more hardware", stage, change)]
    if giver:
        tradeoff = f"the {giver} pool may then be too small; `phasescope predict` finds the best split"
        advice.append(_advice(f"move a worker from {giver} to {pool}", "on", tradeoff, stage))
    return advice


def _failures_aside(reading: FleetReading) -> str:
    pool = reading.pool(prefills=False)
    failed = sum(each.counters.requests.failed for each in pool)
    worst = max(pool, key=lambda each: each.counters.requests.failed)
    own = worst.counters.requests.failed
    if len(pool) < 2 or own < max(_FEWEST_FAILURES, _MOST_FAILURES * failed):
        return ""
    return f" {worst.replica.name} has {own:,} of the {counted(failed, 'failure')}."
