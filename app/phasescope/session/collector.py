"""Takes a live run's events to the recording and the fold, and answers what has been measured so far."""

import asyncio
from pathlib import Path

from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.fold import NEVER_READ_US, Fold, RequestSink
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.batch import Batch
from phasescope.events import Notice, RunInfo
from phasescope.sources.fold_cache import FoldCache
from phasescope.sources.recording.writer import Recorder
from phasescope.workload.lengths import typical

# Workers report far more often. A batch that spans more means that this machine was suspended or held up.
_LONGEST_USUAL_BATCH_US = 500_000


class Collector:
    def __init__(
        self, info: RunInfo, recording: Path | None, baseline: Baseline | None, rows: RequestSink | None, watched: bool
    ) -> None:
        self.fold = Fold(info, rows)
        self.snapshots = SnapshotBuilder(self.fold, baseline, watched)
        self._for_schedules = self.snapshots if watched else SnapshotBuilder(self.fold)  # they need the replicas
        self.last_output_us = -1
        # How long the whole server has sent no token, although requests were in flight. Exact to about one batch.
        self.silence_s = 0.0
        self.longest_silence_s = 0.0  # in this level
        self._path = recording
        self._recorder = Recorder(recording, info) if recording else None
        self._fold_cache = FoldCache(None)
        self._unread_until_us = 0 if watched else NEVER_READ_US
        self._folded = asyncio.Event()

    @property
    def recording(self) -> Path | None:
        """None once it can no longer be written."""
        return self._path if self._recorder and not self._recorder.failure else None

    def begin_level(self) -> None:
        self.silence_s = 0.0
        self.longest_silence_s = 0.0

    def add(self, batch: Batch) -> None:
        span_us = min(batch.watermark_us - self.fold.now_us, _LONGEST_USUAL_BATCH_US)
        if self._recorder and not self._recorder.failure:
            self._recorder.add(batch)
            if self._recorder.failure:  # told in this batch, which may be the last
                notice = Notice(self.fold.now_us, "recording", self._recorder.failure)
                batch = Batch(batch.watermark_us, [notice, *batch.events], batch.outputs)
        self.fold.add(batch, self._unread_until_us)
        if self._recorder:
            self._fold_cache.count(self.fold, batch)
        self.silence_s += span_us / 1e6
        if len(batch.outputs):
            self.last_output_us = int(batch.outputs.at_us.max())
        if len(batch.outputs) or not self.fold.in_flight:
            self.silence_s = 0.0
        self.longest_silence_s = max(self.longest_silence_s, self.silence_s)
        self._folded.set()

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
            self._fold_cache.name(None if self._recorder.failure else self._recorder.fingerprint.text)

    async def reached(self, moment_us: int) -> None:
        while self.fold.now_us < moment_us:
            self._folded.clear()
            await self._folded.wait()

    def latest_level(self) -> Level:
        return self._for_schedules.levels()[-1][0]

    def typical_request_s(self) -> float | None:
        """As last measured; before that, as the trace or the idle timings imply."""
        for level, _ in reversed(self.snapshots.levels()):
            if level.e2e_ms and level.e2e_ms.p50 is not None:
                return level.e2e_ms.p50 / 1000
        if trace_user := self.fold.info.profile.trace_user:
            return trace_user.request_s
        idle = self.fold.info.idle
        curve = self.fold.curve
        if not (idle and idle.token_ms and curve):
            return None
        kind = self.fold.info.profile.heaviest_class
        start_us = curve.floor_us + curve.cost_us(typical(kind.input_tokens))
        return start_us / 1e6 + typical(kind.output_tokens) * idle.token_ms / 1000

    def unanswered_s(self) -> float | None:
        """For how long no token has come, if none has since the warm-up."""
        began_us = next((span.start_us for span in self.fold.levels.spans if span.is_level), None)
        if began_us is None or self.last_output_us >= began_us:
            return None
        return (self.fold.now_us - began_us) / 1e6
