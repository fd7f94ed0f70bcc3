"""The queue, which knows how long each request waited for which cause."""

from collections import OrderedDict
from enum import IntEnum

from phasescope.simulator.request import Request


class WaitCause(IntEnum):
    BATCH_LIMIT = 0
    KV_CACHE = 1
    PREFILL = 2  # of other prompts
    DECODE = 3  # the step under way


class Queue:
    """First come, first served. What holds up the first request holds up all, so each cause needs only one clock."""

    def __init__(self) -> None:
        self.cause = WaitCause.DECODE
        self._clocks_s = [0.0] * len(WaitCause)
        self.requests: OrderedDict[Request, list[float]] = OrderedDict()  # with the clocks as each found them

    def head(self) -> Request | None:
        return next(iter(self.requests), None)

    def elapse(self, span_s: float) -> None:
        self._clocks_s[self.cause] += span_s

    def join(self, request: Request, *, first: bool = False) -> None:
        self.requests[request] = self._clocks_s.copy()
        self.requests.move_to_end(request, last=not first)

    def leave(self, request: Request) -> None:
        waits_s = [now - then for now, then in zip(self._clocks_s, self.requests.pop(request), strict=True)]
        accounts = request.accounts
        if request.token_times_s:
            accounts.preempted_s += sum(waits_s)
            return
        accounts.slot_wait_s += waits_s[WaitCause.BATCH_LIMIT]
        accounts.cache_wait_s += waits_s[WaitCause.KV_CACHE]
        accounts.prefill_wait_s += waits_s[WaitCause.PREFILL]
        accounts.decode_wait_s += waits_s[WaitCause.DECODE]
