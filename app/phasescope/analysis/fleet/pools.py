"""Which pool is too small, where prefill has workers of its own."""

from statistics import fmean

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.start import wait_totals
from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, Stage
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.fleet.findings import Finding, fleet_advice
from phasescope.analysis.fleet.reading import FleetReading
from phasescope.display import counted, milliseconds, percent
from phasescope.servers.config import Change

_LONG_QUEUE = 2  # times a request's own start
_LONG_QUEUE_US = 100_000
_COMFORTABLY_BUSY = 0.75


def small_pool(reading: FleetReading, whole: Evidence, usual: Diagnosis) -> Finding | None:
    if not reading.config.prefill_pool or not whole.waits.count:
        return None
    shares = [each.replica.prefill_share for each in reading.pool(True) if each.replica.prefill_share is not None]
    busy = fmean(shares) if shares else None
    if usual.slow == "stream" and usual.stream.cause in ("decode", "cache_pressure") and not usual.slo_unreachable:
        return _decode_pool(whole, usual, "stream", busy)
    if not _queue_matters(whole, usual):
        return None
    if usual.start.waits_for == "prefill":
        return _prefill_pool(whole, busy)
    if usual.start.waits_for in ("batch_limit", "kv_cache") or usual.ceiling:
        return _decode_pool(whole, usual, "start", busy)
    return None


def _queue_matters(whole: Evidence, usual: Diagnosis) -> bool:
    totals = wait_totals(whole)
    long_us = max(_LONG_QUEUE * (totals.overhead_us + totals.prefill_us), _LONG_QUEUE_US * whole.waits.count)
    return usual.start.cause == "queue" and (usual.slow == "start" or totals.queue_us > long_us)


def _prefill_pool(whole: Evidence, busy: float | None) -> Finding:
    workers = whole.config.prefill_pool
    queue = milliseconds(wait_totals(whole).queue_us / whole.waits.count / US_PER_MS)
    evidence = f"Requests wait {queue} on average for {counted(workers, 'prefill worker')}"
    evidence += "." if busy is None else f", busy {percent(busy)} of the time."
    advice = [
        fleet_advice("add a prefill worker", "raise", "more hardware", "start", Change("prefill_workers", workers + 1))
    ]
    if whole.replicas > 1:
        advice.append(_move("decode", "prefill", "start"))
    return Finding("prefill_pool", "start", evidence, advice)


def _decode_pool(whole: Evidence, usual: Diagnosis, stage: Stage, busy: float | None) -> Finding:
    verdict = usual.start if stage == "start" else usual.stream
    evidence = f"It has {counted(whole.replicas, 'worker')}. {verdict.evidence}"
    advice = [
        fleet_advice("add a decode worker", "raise", "more hardware", stage, Change("replicas", whole.replicas + 1))
    ]
    workers = whole.config.prefill_pool
    if busy is not None:
        evidence += f" The prefill pool is busy {percent(busy)} of the time."
        if busy * workers < _COMFORTABLY_BUSY * (workers - 1):
            advice.insert(0, _move("prefill", "decode", stage))
    return Finding("decode_pool", stage, evidence, advice, keeps_advice=True)


def _move(giver: str, taker: str, stage: Stage) -> Advice:
    tradeoff = f"the {giver} pool may then be too small; `phasescope predict` finds the best split"
    return fleet_advice(f"move a worker from {giver} to {taker}", "on", tradeoff, stage)
