"""The parts of a summary that only a prediction has. In their JSON form, fields are added, never changed."""

from msgspec import Struct

from phasescope.pacing.bracket import By


class CheckedFigure(Struct, frozen=True):
    predicted: float
    range: tuple[float, float]
    measured: float
    error: float  # of the prediction, as a share of what was measured
    held: bool  # the range holds what was measured
    thin: bool  # the measurement has too few samples


class CheckedLevel(Struct, frozen=True):
    label: str
    figures: dict[str, CheckedFigure]  # by a figure's key


class Against(Struct, frozen=True):
    """A prediction beside a measurement of the same levels."""

    run: str
    simulated: bool
    levels: list[CheckedLevel]


class Prediction(Struct, frozen=True):
    """What a prediction rests on."""

    sources: list[str]
    ttft_error: float  # of the model at its own sources, as a share, at the median
    tpot_error: float
    changes: dict[str, int | bool | str]  # from --set
    basis: str  # the same in sentences
    doubts: list[str]  # reasons to distrust the model as a whole; they also lead the warnings
    against: Against | None = None


class Split(Struct, frozen=True):
    prefill_workers: int  # 0 for undivided workers, which each do both
    decode_workers: int
    best: int | float | None  # the highest load that meets the SLO; None if none does
    misses_on: str | None  # past that load; None if a higher one is too large to run


class Splits(Struct, frozen=True):
    """The limits of a number of workers, divided in several ways between prefill and decode."""

    workers: int
    by: By
    best: Split  # of those that divide the workers
    undivided: Split
    beats_undivided: bool | None  # None if the two are too near to tell
    tried: list[Split]  # by their prefill workers
    message: str
