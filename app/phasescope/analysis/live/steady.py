"""Keeps a live verdict from flickering.

Near a threshold, a level's diagnosis can change with every snapshot. The one on screen stays until the true one has
differed from it for HOLD_S of the run without a break. While the two agree, the true one shows, with its fresh figures.
"""

from msgspec.structs import replace

from phasescope.analysis.diagnosis.verdicts import Diagnosis

# Long enough to read a sentence, and shorter than a replay's seek, so that a seek counts as a jump.
HOLD_S = 3


class SteadyVerdict:
    def __init__(self) -> None:
        self._shown: Diagnosis | None = None
        self._level = 0
        self._now_s = 0.0
        self._agreed_s = 0.0  # when the true diagnosis last said what is shown

    def shown(self, true: Diagnosis, level: int, now_s: float, *, final: bool = False) -> Diagnosis:
        """`final` says that time stands still, so nothing would ever replace a held verdict."""
        jumped = level != self._level or now_s < self._now_s
        self._level = level
        self._now_s = now_s
        held = self._shown
        waited = now_s - self._agreed_s >= HOLD_S
        if held is None or final or jumped or waited or _names_no_cause(held) or _gist(held) == _gist(true):
            self._shown = true
            self._agreed_s = now_s
            return true
        if held.limit != true.limit:  # the SLO's own figure is on screen too, and already says otherwise
            return replace(held, answer=f"A moment ago: {held.answer}")
        return held


def _names_no_cause(diagnosis: Diagnosis) -> bool:
    return diagnosis.start.cause == diagnosis.stream.cause == "unclear"


def _gist(diagnosis: Diagnosis) -> object:
    """All but the figures."""
    start = diagnosis.start
    advice = [(each.action, each.setting) for each in diagnosis.advice]
    return diagnosis.limit, diagnosis.slow, start.cause, start.waits_for, diagnosis.stream.cause, advice
