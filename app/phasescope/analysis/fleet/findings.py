"""A problem of a fleet, with its evidence and what to try."""

from collections.abc import Sequence
from dataclasses import dataclass

from phasescope.analysis.diagnosis.verdicts import AIMS, Advice, Direction, Stage
from phasescope.analysis.figures.summary import FleetProblem
from phasescope.analysis.fleet.reading import ReplicaReading
from phasescope.servers.config import Change


@dataclass(frozen=True)
class Finding:
    problem: FleetProblem
    stage: Stage
    evidence: str
    advice: list[Advice]
    outliers: Sequence[ReplicaReading] = ()
    keeps_advice: bool = False  # the usual advice follows its own


def fleet_advice(
    action: str, direction: Direction, tradeoff: str, stage: Stage, change: Change | None = None
) -> Advice:
    return Advice(action, None, direction, None, tradeoff, AIMS[stage], change=change)
