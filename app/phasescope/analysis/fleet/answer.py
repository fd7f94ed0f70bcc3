"""One answer for a fleet, which comes ahead of any advice on a flag: a flag is set for all replicas alike."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from phasescope.analysis.diagnosis.diagnose import miss_text
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.summary import Fleet, FleetProblem, ReplicaChange
from phasescope.analysis.fleet.cache_misses import cache_misses, mean_cost_us, miss_cost_us
from phasescope.analysis.fleet.findings import Finding, fleet_advice
from phasescope.analysis.fleet.outliers import BUSIER, Oddity, oddities
from phasescope.analysis.fleet.pools import small_pool
from phasescope.analysis.fleet.reading import FleetReading, ReplicaReading
from phasescope.analysis.fold.counters import merged
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.display import counted
from phasescope.profile.model import RequestClass

_CAUSES: dict[FleetProblem, str] = {
    "slow_replica": "a slow replica",
    "uneven_load": "uneven load",
    "cache_misses": "routing that misses the prefix caches",
    "prefill_pool": "a prefill pool that is too small",
    "decode_pool": "a decode pool that is too small",
}
_NAMES_SHOWN = 3
_FEWEST_FAILURES = 5
_MOST_FAILURES = 0.8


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
    miss_us = miss_cost_us(prefixes, whole, known_by)
    finding = None
    if usual.start.cause != "client":
        finding = (
            _odd_replica(reading, classes, changes)
            or cache_misses(prefixes, miss_us, whole)
            or small_pool(reading, whole, usual)
        )
    fleet = Fleet(
        count=len({each.replica.name for each in reading.replicas if _served(each)}),
        known_by=known_by,
        replicas=[each.replica for each in reading.replicas],
        miss_cost_ms=None if miss_us is None else tidy(mean_cost_us(prefixes, miss_us, whole) / US_PER_MS),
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


def _led_by(finding: Finding, reading: FleetReading, whole: Evidence, usual: Diagnosis) -> Diagnosis:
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


def _explains(finding: Finding, reading: FleetReading, usual: Diagnosis) -> bool:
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
) -> Finding | None:
    for pool in (reading.pool(prefills=False), reading.pool(prefills=True)):
        if found := oddities(pool, classes, all_stayed=not changes):
            return _finding_of(found, pool)
    return None


def _finding_of(found: Sequence[Oddity], pool: Sequence[ReplicaReading]) -> Finding:
    worst, *more = found
    evidence = f"{worst.reading.replica.name} {worst.words}."
    if misses := worst.reading.counters.requests.bad:
        every_miss = counted(sum(each.counters.requests.bad for each in pool), "request")
        evidence += f" It has {misses:,} of the {every_miss} that missed the SLO."
    if more:
        names = [each.reading.replica.name for each in more[:_NAMES_SHOWN]]
        names += [f"{len(more) - _NAMES_SHOWN} more"] * (len(more) > _NAMES_SHOWN)
        evidence += f" The same goes for {', '.join(names)}."
    outliers = [each.reading for each in found if not each.is_starved]
    return Finding(worst.problem, worst.stage, evidence, list(_remedies(worst, pool)), outliers)


def _remedies(odd: Oddity, pool: Sequence[ReplicaReading]) -> Iterator[Advice]:
    replica = odd.reading.replica
    if odd.is_starved:
        action = f"check that the router counts {replica.name} as healthy, and what weight it gives it"
        yield fleet_advice(action, "on", "none", odd.stage)
    if odd.problem == "uneven_load":
        action = "route each request to the least loaded replica, or check the router's weights and stickiness"
        yield fleet_advice(action, "on", "shared prefixes may then miss the cache", odd.stage)
        return
    if odd.is_limited:
        action = f"give {replica.name} the same batch limit and KV cache as the other replicas"
        yield fleet_advice(action, "raise", "it needs as much memory as they have", odd.stage)
    elif odd.reading.evidence.by_timing:
        action = "test each replica by itself to find the slow one, and check its GPU, its neighbours and its flags"
        yield fleet_advice(action, "on", "one more run, which can take all their addresses", odd.stage)
    else:
        action = f"take {replica.name} out of the fleet, and check its GPU, its neighbours and its flags"
        yield fleet_advice(action, "off", "the others get its load", odd.stage)
    if replica.in_flight > BUSIER * min(each.replica.in_flight for each in pool):
        action = "until then, route each request to the least loaded replica"
        yield fleet_advice(action, "on", "fewer requests are slow, but some still are", odd.stage)


def _failures_aside(reading: FleetReading) -> str:
    pool = reading.pool(prefills=False)
    failed = sum(each.counters.requests.failed for each in pool)
    worst = max(pool, key=lambda each: each.counters.requests.failed)
    own = worst.counters.requests.failed
    if len(pool) < 2 or own < max(_FEWEST_FAILURES, _MOST_FAILURES * failed):
        return ""
    return f" {worst.replica.name} has {own:,} of the {counted(failed, 'failure')}."
