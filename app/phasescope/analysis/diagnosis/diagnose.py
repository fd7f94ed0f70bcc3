"""Names the cause of a slow start and of an uneven stream. A wrong verdict is worse than `unclear`."""

import math

from msgspec.structs import replace

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.start import start_verdict, ttft_split
from phasescope.analysis.diagnosis.stream import stream_verdict
from phasescope.analysis.figures.summary import Diagnosis
from phasescope.display import percent
from phasescope.profile.model import LIMIT_NAMES

_CLIENT_LATE_SHARE = 0.25


def diagnose(evidence: Evidence) -> Diagnosis:
    late_share = evidence.whole.client.late_share
    if late_share >= _CLIENT_LATE_SHARE:
        blame = evidence.verdict("client", f"phasescope itself was late for {percent(late_share)} of the level.")
        return Diagnosis(blame, blame)
    start = start_verdict(evidence)
    if limit := _limit_missed_when_idle(evidence):
        hopeless = f"Even idle, the server misses the {limit} limit: no load setting will meet the SLO."
        start = replace(start, evidence=f"{hopeless} {start.evidence}")
    return Diagnosis(start, stream_verdict(evidence), ttft_split(evidence), slo_unreachable=limit is not None)


def _limit_missed_when_idle(evidence: Evidence) -> str | None:
    counts, attainment = evidence.requests, evidence.slo.attainment
    judged, allowed = counts.good + counts.bad, 1 - attainment
    if not judged or counts.good >= attainment * judged or evidence.idle_was_busy:
        return None
    name = max(LIMIT_NAMES, key=lambda name: counts.waits.idle_misses[name])
    # One long prompt among a few requests may be the rare one that the SLO allows.
    by_chance = allowed * judged + 2 * math.sqrt(judged * allowed * attainment)
    return name if counts.waits.idle_misses[name] > by_chance else None
