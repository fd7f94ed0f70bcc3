"""A stretch of a run, as the model takes it in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phasescope.servers.config import SchedulerConfig
from phasescope.steps.detection import Flags, Floats, Steps
from phasescope.steps.idle import IdleCurve

NOT_TOLD = -1
NOT_BOOKED = -1  # as a due time, it lies in no stretch of the run


class Prompts(NamedTuple):
    """Columns with a row for each request that waited for its first token."""

    due_us: Floats
    sent_us: Floats
    capped_us: Floats  # how long it waited for the cap or a connection before it was sent
    until_us: Floats  # its first token; or when it was given up; or, if it still waits, now
    answered: Floats  # 1 if that is a first token
    blurred: Floats  # 1 if the client read that token too late to time it
    alone: Floats  # 1 if no other request was in flight when it was sent
    tokens: Floats
    shared_tokens: Floats  # how many of them the server had been sent before
    # What the server's reply said, or NOT_TOLD.
    cached_tokens: Floats
    told_queue_us: Floats
    told_prefill_us: Floats

    @property
    def wait_us(self) -> Floats:
        return self.until_us - self.sent_us

    @property
    def likely_cached_tokens(self) -> Floats:
        """Where the reply does not say, the cache is taken to work."""
        return np.where(self.cached_tokens == NOT_TOLD, self.shared_tokens, self.cached_tokens)

    @property
    def timed(self) -> Flags:
        timed: Flags = (self.answered > 0) & (self.blurred == 0)
        return timed


@dataclass(frozen=True)
class Window:
    from_us: int
    to_us: int
    steps: Steps
    prompts: Prompts
    streaming_before: int  # the requests that were past their first token at `from_us`
    stream_ends_us: Floats  # when such requests ended
    idle: IdleCurve | None
    config: SchedulerConfig
    decodes_only: bool = False  # other workers compute its prompts
    behind_prefill: Flags | None = None  # by prompt, whether it queued for those workers; None if nothing shows

    def streaming_at(self, moments_us: Floats) -> Floats:
        firsts_us = self.prompts.until_us[self.prompts.answered > 0]
        streaming: Floats = self.streaming_before + count_until(firsts_us, moments_us)
        return streaming - count_until(self.stream_ends_us, moments_us)


def count_until(events_us: Floats, moments_us: Floats) -> Floats:
    """How many of the events had happened at each moment."""
    return np.searchsorted(np.sort(events_us), moments_us, "right").astype(float)


def covered_us(starts_us: Floats, ends_us: Floats, from_us: Floats, to_us: Floats) -> Floats:
    """How much of each span from `from_us` to `to_us` lies in at least one of the intervals."""
    if not len(starts_us):
        return np.zeros(len(from_us))
    order = np.argsort(starts_us)
    reach_us = np.maximum.accumulate(ends_us[order])
    fresh_from_us = np.maximum(starts_us[order], np.append(-np.inf, reach_us[:-1]))
    totals_us = np.cumsum(reach_us - fresh_from_us)
    moments_us = np.column_stack([fresh_from_us, reach_us]).ravel()
    so_far_us = np.column_stack([np.append(0, totals_us[:-1]), totals_us]).ravel()
    within_us: Floats = np.interp(to_us, moments_us, so_far_us) - np.interp(from_us, moments_us, so_far_us)
    return within_us
