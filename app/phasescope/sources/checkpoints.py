"""Reaches any moment of a recording quickly, from the saved states of its fold."""

from phasescope.analysis.fold.fold import NEVER_READ_US, Fold
from phasescope.sources.fold_cache import WORK_APART, FoldCache
from phasescope.sources.recording.reader import BATCH_ROWS, Recording


class Checkpoints:
    """It reads ahead a batch at a time, from where the saved states end. They hold no counters of the last seconds."""

    def __init__(self, recording: Recording, work_apart: int = WORK_APART, batch_rows: int = BATCH_ROWS) -> None:
        self._recording = recording
        self._cache = FoldCache(recording.fingerprint.text, work_apart)
        self._read_ahead, folded_us = self.restore(recording.length_us)
        self._batches = recording.batches(folded_us + 1, rows=batch_rows)

    @property
    def complete(self) -> bool:
        return self._read_ahead.finished

    @property
    def reach_us(self) -> int:
        return self._read_ahead.now_us

    def extend(self) -> None:
        batch = next(self._batches)
        self._read_ahead.add(batch, NEVER_READ_US)
        # A cut-off recording's end comes in a batch of its own, at a time that has been reached before.
        if self.complete or self.reach_us < self._recording.length_us:
            self._cache.count(self._read_ahead, batch)

    def whole_fold(self) -> Fold:
        while not self.complete:
            self.extend()
        return self._read_ahead

    def before(self, at_us: int) -> int:
        """The time of the latest state up to `at_us`; -1 stands for the start."""
        return self._cache.before(at_us)

    def restore(self, at_us: int) -> tuple[Fold, int]:
        """That state, and its time."""
        fold = self._cache.restore(at_us)
        if fold is None:
            return Fold(self._recording.info), -1
        fold.info = self._recording.info  # its text has been vetted
        return fold, fold.now_us

    def level_ends_us(self) -> list[int]:
        """The last moment of each level that is known to have ended."""
        spans = self._read_ahead.levels.spans
        # Except in the last, a span's end is the first moment of the next.
        return [span.end_us - (span is not spans[-1]) for span in spans if span.is_level and span.end_us]
