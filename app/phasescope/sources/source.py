"""Opens anything that holds a run's results: a recording, another tool's result or a table of levels.

A result that has every token's time is written to a temporary recording, and from then on it is one. Any other
result has only the figures that its tool stated.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from phasescope.analysis.fold.fold import Fold, RequestSink
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.batch import Batch
from phasescope.errors import InputError
from phasescope.events import RunInfo
from phasescope.sources.checkpoints import Checkpoints
from phasescope.sources.other_slo import OtherSlo
from phasescope.sources.other_tools.as_events import batches_of, info_of
from phasescope.sources.other_tools.reader import read_tool_result, result_file_in
from phasescope.sources.other_tools.request_log import BadResult
from phasescope.sources.other_tools.result import ToolResult
from phasescope.sources.other_tools.summaries import ToolResultBuilder
from phasescope.sources.recording.database import damaged, is_sqlite
from phasescope.sources.recording.reader import Recording, open_recording
from phasescope.sources.recording.vetting import plain_fields, vet
from phasescope.sources.recording.writer import Recorder


@dataclass
class Source:
    """The profile in `info` has the lengths, as classes. A level's setting has its load and its mix of them."""

    path: Path
    info: RunInfo
    recording: Recording | None  # None without every token's time
    tool_result: ToolResult | None  # None for phasescope's own recording
    _other_slo: OtherSlo | None = None

    def judge_by(self, other_slo: OtherSlo) -> None:
        self.events("Judging each request by other limits")
        self._other_slo = other_slo
        self.info = other_slo.in_info(self.info)

    def close(self) -> None:
        if self.recording:
            self.recording.close()

    def events(self, purpose: str) -> Recording:
        """Raises InputError if the file has no token times. `purpose` names what needs them, such as "A replay"."""
        if self.recording:
            return self.recording
        assert self.tool_result
        fix = f"{self.tool_result.more_detail} `phasescope report` shows its figures.".strip()
        raise InputError(f"{purpose} needs the times of all tokens, and {self.path} does not have them. {fix}")

    def fold(self, on_requests: RequestSink | None = None) -> Fold:
        """Without every token's time, the fold has the levels and the warnings but no request."""
        with blaming(self.path):
            if self.recording and on_requests is None and self._other_slo is None:  # saved states have judged already
                return Checkpoints(self.recording).whole_fold()
            fold = Fold(self.info, on_requests)
            if self.recording:
                for batch in self.recording.batches():
                    judged = self._other_slo.in_batch(batch) if self._other_slo else batch
                    fold.add(judged, unread_until_us=self.recording.length_us)
            elif self.tool_result:
                for batch in batches_of(self.tool_result):
                    vet(batch)
                    fold.add(batch)
        return fold

    def builder(self, fold: Fold, baseline: Baseline | None = None) -> SnapshotBuilder:
        """For this source's own fold. Its `summary()` has the figures of each level, whatever the source."""
        if self.tool_result:
            return ToolResultBuilder(fold, self.tool_result, baseline)
        return SnapshotBuilder(fold, baseline)


def open_source(path: Path) -> Source:
    """Close it after use. Raises InputError for a file that holds no results."""
    result = tool_result_in(path)
    if result:
        return source_of(path, result)
    recording = open_recording(path)  # which also says what is wrong with a file that cannot be read
    return Source(path, recording.info, recording, None)


def tool_result_in(path: Path) -> ToolResult | None:
    """None for a recording, and for what is no file."""
    try:
        if path.is_dir():
            path = result_file_in(path) or path
        is_result = path.is_file() and not is_sqlite(path)
    except (OSError, ValueError):
        return None
    return read_tool_result(path) if is_result else None


def source_of(path: Path, result: ToolResult) -> Source:
    info = msgspec.convert(plain_fields(msgspec.to_builtins(info_of(result))), RunInfo)
    if not result.has_token_times:
        return Source(path, info, None, result)
    recording = recorded(path, info, batches_of(result))
    for level in result.levels:
        level.requests = None  # the recording has them now
    return Source(path, info, recording, result)


@contextmanager
def reading(path: Path) -> Iterator[Source]:
    with closing(open_source(path)) as source, blaming(path):
        yield source


def recorded(path: Path, info: RunInfo, batches: Iterator[Batch]) -> Recording:
    no_room = f"Cannot read {path}, for want of room for a temporary file. Set TMPDIR to a folder that has room."
    try:
        folder = tempfile.TemporaryDirectory()
        with closing(Recorder(Path(folder.name, path.name), info)) as recorder:
            for batch in batches:
                recorder.add(batch)
    except (OSError, InputError):
        raise InputError(no_room) from None
    except BadResult as fault:
        raise InputError(f"{path} {fault}.") from None
    if recorder.failure:
        raise InputError(no_room)
    return Recording(path, folder)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """The fold trusts its events, so those that contradict one another come out of it as ordinary exceptions."""
    try:
        yield
    except (LookupError, ValueError, TypeError, ArithmeticError) as error:
        raise damaged(path, ValueError(f"its events make no sense: {error!r}")) from error
