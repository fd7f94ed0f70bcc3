"""Sums of where time went. They are whole numbers, so that those of any stretches add up exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Peak(int):
    """A number of which two stretches together have the larger, and not the sum."""


_NO_PEAK = Peak(0)


class Ledger:
    """What each step or prompt adds to the accounts, in columns by the accounts' names, and when it does."""

    def __init__(self, at_us: NDArray[Any], peaks: dict[str, NDArray[Any]], **sums: NDArray[Any]) -> None:
        self._at_us = at_us
        self._peaks = peaks
        self._names = tuple(sums)
        self._table = np.array([*sums.values()], float)

    def between(self, from_us: float, to_us: float) -> dict[str, Any]:
        within = (self._at_us >= from_us) & (self._at_us < to_us)
        totals = np.rint(self._table @ within).astype(int).tolist()
        peaks = {name: Peak(column[within].max(initial=0)) for name, column in self._peaks.items()}
        return dict(zip(self._names, totals, strict=True)) | peaks


@dataclass(slots=True)
class StepAccounts:
    """By the step's end."""

    count: int = 0
    batch_max: Peak = _NO_PEAK
    context_tokens_max: Peak = _NO_PEAK
    latest_token_us: Peak = _NO_PEAK
    tokens: int = 0
    tokens_in_step: int = 0  # those that came in a distinct step with nearly all streams in it

    # The steps in which streams were decoding.
    decode_steps: int = 0
    decoding_us: int = 0
    with_prompt_us: int = 0  # the time of those that also held prompt tokens
    prompt_steps: int = 0
    chunk_steps: int = 0  # those that held part of a prompt and ended none
    prompt_tokens: int = 0
    prompt_tokens_max: Peak = _NO_PEAK  # in one step
    prompt_us: int = 0  # what those tokens added

    # The server's time.
    server_decode_us: int = 0
    server_prefill_us: int = 0
    server_paused_us: int = 0
    server_idle_us: int = 0

    # The streams' time: a step counts once for each stream in it.
    gaps: int = 0
    decode_us: int = 0
    prefill_us: int = 0  # what other requests' prompts added
    prefill_stall_us: int = 0  # the part of that in steps long enough to be stalls
    recompute_us: int = 0  # what absent streams added to the steps in which they came back
    paused_us: int = 0  # stalls of all streams at once that nothing explains

    # Streams that missed steps in which others got tokens.
    absences: int = 0
    absent_us: int = 0
    absences_after_an_end: int = 0  # those that came back just after another request ended, as preempted ones do
    steps_after_an_end: int = 0  # over `decode_steps`, how often chance does that
    absent_for_prefill_us: int = 0  # came back together with a first token, as those on another replica do
    absent_by_chance_us: int = 0  # how much of that chance gives


@dataclass(slots=True)
class PaceSums:
    """Enough for a line through the times of the steps that held no prompt, against their batches."""

    steps: int = 0
    streams: int = 0
    streams_squared: int = 0
    step_us: int = 0
    step_squared_us: int = 0
    streams_step_us: int = 0
    context_tokens: int = 0

    @property
    def batch(self) -> float:
        return self.streams / self.steps

    @property
    def mean_step_us(self) -> float:
        return max(1, self.step_us / self.steps)

    @property
    def context_a_stream(self) -> float:
        return self.context_tokens / max(1, self.streams)


@dataclass(slots=True)
class WaitAccounts:
    """The waits for a first token, by when the request was due. One that was not answered counts at its age."""

    count: int = 0
    unanswered: int = 0
    without_idle: int = 0  # split without the idle timings
    alone: int = 0  # sent while no other request was in flight

    # These add up to the waits.
    capped_us: int = 0  # for phasescope's own cap, or a connection
    overhead_us: int = 0  # what even a tiny prompt takes on the idle server
    prefill_us: int = 0  # the request's own prompt
    admission_us: int = 0  # held back by the scheduler
    behind_prompts_us: int = 0
    behind_step_us: int = 0
    unsplit_us: int = 0

    prompt_tokens: int = 0
    computed_tokens: int = 0  # those of them that did not come from the cache
    shared_tokens: int = 0
    missed_us: int = 0  # the part of `prefill_us` that went on shared tokens
    longest_prefill_us: Peak = _NO_PEAK
    in_the_way_us: int = 0  # `prefill_us`, counted once for each stream that was running meanwhile
    told_wait_us: int = 0  # the waits for which the server gave its queue time
    told_queue_us: int = 0

    held: int = 0  # the requests that waited for admission
    steps_watched: int = 0  # by each of them, meanwhile
    holding_steps: int = 0  # the steps throughout which some request was held back
    holding_below_largest: int = 0  # those of them whose batch was smaller than the largest
    largest_batch: Peak = _NO_PEAK

    @property
    def wait_us(self) -> int:
        return self.capped_us + self.overhead_us + self.prefill_us + self.queue_us + self.unsplit_us

    @property
    def queue_us(self) -> int:
        return self.admission_us + self.behind_prompts_us + self.behind_step_us
