"""Saved states of a recording's fold, from which a replay reaches any moment quickly."""

import pickle
import zlib
from bisect import bisect_right
from operator import itemgetter

from phasescope.analysis.fold.fold import Fold
from phasescope.recording.reader import Recording

_MAX_BYTES = 64 * 2**20


class Checkpoints:
    """Built a batch at a time. They never leave this process's memory, which is what makes pickle safe here."""

    def __init__(self, recording: Recording, max_bytes: int = _MAX_BYTES, batch_rows: int = 100_000) -> None:
        self._read_ahead = Fold(recording.info)
        self._batches = recording.batches(rows=batch_rows)
        self._saved = [(-1, _freeze(self._read_ahead))]
        self._max_bytes = max_bytes
        self._batches_seen = 0
        self._batches_apart = 2  # doubles whenever the saved states outgrow their memory

    @property
    def complete(self) -> bool:
        return self._read_ahead.finished

    @property
    def reach_us(self) -> int:
        return self._read_ahead.now_us

    @property
    def size_bytes(self) -> int:
        return sum(len(state) for _, state in self._saved)

    def extend(self) -> None:
        self._read_ahead.add(next(self._batches))
        self._batches_seen += 1
        if self._batches_seen % self._batches_apart == 0:
            self._saved.append((self._read_ahead.now_us, _freeze(self._read_ahead)))
        while self.size_bytes > self._max_bytes and len(self._saved) > 1:
            self._saved = self._saved[::2]
            self._batches_apart *= 2

    def before(self, at_us: int) -> int:
        """The time of the latest checkpoint up to `at_us`; -1 stands for the start."""
        return self._latest(at_us)[0]

    def restore(self, at_us: int) -> Fold:
        fold: Fold = pickle.loads(zlib.decompress(self._latest(at_us)[1]))
        return fold

    def _latest(self, at_us: int) -> tuple[int, bytes]:
        return self._saved[bisect_right(self._saved, at_us, key=itemgetter(0)) - 1]

    def level_ends_us(self) -> list[int]:
        """The last moment of each level that is known to have ended."""
        spans = self._read_ahead.levels.spans
        ends_us = []
        for span in spans:
            if not (span.is_level and span.end_us):
                continue
            if span is spans[-1]:
                ends_us.append(span.end_us)
            else:
                ends_us.append(span.end_us - 1)  # its end is the first moment of the next
        return ends_us


def _freeze(fold: Fold) -> bytes:
    return zlib.compress(pickle.dumps(fold, pickle.HIGHEST_PROTOCOL), 1)
