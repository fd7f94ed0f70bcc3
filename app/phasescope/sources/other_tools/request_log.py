"""The requests of another tool's run, as columns. The gaps between their tokens wait in a temporary file."""

import tempfile
import weakref
from array import array
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.fold.columns import Integers
from phasescope.display import plain
from phasescope.profile.model import MAX_TOKENS
from phasescope.sources.recording.vetting import MAX_LENGTH_DAYS, MAX_LENGTH_US
from phasescope.wire.faults import Fault

MAX_REQUESTS = 1_000_000  # their columns take about 150 MB
_MAX_MESSAGE_CHARS = 160
_STATUS_BY_REASON = {status.phrase: status.value for status in HTTPStatus}
_GAP = np.dtype(np.uint32)  # microseconds, so up to 71 minutes
_LONGEST_GAP_US = np.iinfo(_GAP).max


class BadResult(Exception):
    """The message completes a sentence that begins with the file's name."""


def check_request_count(count: int) -> None:
    if count > MAX_REQUESTS:
        raise BadResult(f"has over the limit of {MAX_REQUESTS:,} requests in one run. Give the tool's summary instead")


def microseconds(times: NDArray[np.float64], us_per_unit: float, name: str) -> Integers:
    scaled = np.rint(times * us_per_unit)
    if not ((scaled >= 0) & (scaled <= MAX_LENGTH_US)).all():
        raise BadResult(f"has a time in {name} that is missing, negative or over {MAX_LENGTH_DAYS} days")
    return scaled.astype(np.int64)


def token_counts(counts: NDArray[np.float64], name: str) -> Integers:
    if not ((counts >= 0) & (counts <= MAX_TOKENS)).all():
        raise BadResult(f"has a count in {name} that is negative or over {MAX_TOKENS:,} tokens")
    return np.rint(counts).astype(np.int64)


def spread_of(values: NDArray[Any]) -> Spread | None:
    if not len(values):
        return None
    least, p50, p90, p95, p99, most = np.percentile(values, [0, 50, 90, 95, 99, 100]).tolist()
    return Spread(len(values), float(values.mean()), least, p50, p90, p95, p99, most, float(values.std()))


class GapFile:
    """Each request's gaps between chunks, in the order in which the requests were added."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it is closed along with this object
        weakref.finalize(self, self._file.close)
        self._ends = array("q", [0])  # how many gaps there are up to each request
        self.spans_us = array("q")  # from each request's first chunk to its last

    def __len__(self) -> int:
        return len(self.spans_us)

    def add(self, gaps: Any, us_per_unit: float) -> None:
        """Takes a parsed JSON list."""
        check_request_count(len(self) + 1)
        gaps_us = _gaps_us(gaps or [], us_per_unit)
        self._file.write(gaps_us.astype(_GAP).tobytes())
        self._ends.append(self._ends[-1] + len(gaps_us))
        self.spans_us.append(int(gaps_us.sum()))

    def offsets_us(self, index: int) -> Integers:
        """The time of each chunk, from the first."""
        start = self._ends[index]
        count = self._ends[index + 1] - start
        self._file.seek(start * _GAP.itemsize)
        offsets_us = np.zeros(count + 1, np.int64)
        offsets_us[1:] = np.frombuffer(self._file.read(count * _GAP.itemsize), _GAP)
        return offsets_us.cumsum()


def _gaps_us(gaps: Any, us_per_unit: float) -> NDArray[np.float64]:
    try:
        # The times are rounded and not the gaps, or the errors would add up along a stream.
        times_us = np.rint(np.fromiter(gaps, np.float64, len(gaps)).cumsum() * us_per_unit)
    except (TypeError, ValueError, OverflowError):
        raise BadResult("has a list of gaps between tokens that is not all numbers. Give it as it was saved") from None
    gaps_us: NDArray[np.float64] = times_us.copy()
    gaps_us[1:] -= times_us[:-1]
    if len(gaps_us) and not 0 <= gaps_us.min() <= gaps_us.max() <= _LONGEST_GAP_US:
        raise BadResult("has a gap between tokens that is missing, negative or over 71 minutes")
    return gaps_us


def failure_of(error: str, status: object = None) -> Fault:
    """Tools save a status, a reason such as "Bad Request", or a whole traceback, whose last line names the cause."""
    last_line = plain(error.strip().rpartition("\n")[2], _MAX_MESSAGE_CHARS)
    if not status or not isinstance(status, int):
        status = _STATUS_BY_REASON.get(last_line.partition(":")[0], 0)
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        return Fault(f"http_{status}", last_line)
    return Fault("error", last_line or "The file gives no reason.")


@dataclass
class RequestLog:
    """A row for each request. Times are from the start of the level."""

    sent_us: Integers
    ttft_us: Integers
    latency_us: Integers  # from sending to the end, which may be later than the last chunk
    input_tokens: Integers
    output_tokens: Integers
    gaps: GapFile
    failures: dict[int, Fault]  # by row; their chunks do not count
    queued_us: Integers | int = 0  # in the tool, before it was sent
    cached_tokens: Integers | None = None  # -1 where the server did not say
    turns: Integers | None = None
    aligned: bool = True  # else the file has no start times, and these are made up

    def __len__(self) -> int:
        return len(self.sent_us)

    def succeeded(self) -> NDArray[np.bool_]:
        mask = np.ones(len(self), bool)
        mask[list(self.failures)] = False
        return mask

    def tpot_ms(self, decode_us: Integers) -> Spread | None:
        several = self.succeeded() & (self.output_tokens > 1)
        return spread_of(decode_us[several] / 1000 / (self.output_tokens[several] - 1))

    def ended_us(self) -> Integers:
        streamed_us = self.ttft_us + np.frombuffer(self.gaps.spans_us, np.int64)
        ended_us: Integers = self.sent_us + np.maximum(self.latency_us, streamed_us)
        return ended_us
