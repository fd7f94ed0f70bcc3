"""The predicted limits of a number of workers, divided in several ways between prefill and decode."""

from msgspec import Struct

from phasescope.pacing.bracket import By


class Split(Struct, frozen=True):
    prefill_workers: int  # 0 for undivided workers, which each do both
    decode_workers: int
    best: int | float | None  # the highest load that meets the SLO; None if none does
    misses_on: str | None  # past that load; None if a higher one is too large to run


class Splits(Struct, frozen=True):
    workers: int
    by: By
    best: Split  # of those that divide the workers
    undivided: Split
    beats_undivided: bool | None  # None if the two are too near to tell
    tried: list[Split]  # by their prefill workers
    message: str
