"""What a prompt's prefill costs on the idle server, and when the server finished each one."""

from bisect import bisect_left, bisect_right
from collections import deque
from itertools import accumulate

from phasescope.analysis.fold.request import RequestState
from phasescope.events import IdleTimings

# Prompts up to this many times the longest timed one are estimated; longer ones are unknown.
REACH = 4

# One step's tokens for different requests arrive within this of each other.
SAME_STEP_US = 4000

# This many requests that beat the idle server show that it was not idle.
_DISPROOFS = 3


def beats_idle(ttft_us: float, idle_us: float) -> bool:
    """A start in under half of the idle server's time, by more than jitter."""
    return 2 * ttft_us + 5000 < idle_us


class IdleCurve:
    """Prefill time over prompt length, net of the floor."""

    def __init__(self, idle: IdleTimings) -> None:
        self.floor_us = round(idle.floor_ms * 1000)
        self._floor_model_us = min(self.floor_us, round((idle.floor_model_ms or idle.floor_ms) * 1000))
        self._tokens, self._costs_us = [idle.floor_tokens], [0.0]
        for tokens, ttft_ms in idle.prefill:
            if tokens > self._tokens[-1]:
                self._tokens.append(tokens)
                self._costs_us.append(max(0, ttft_ms * 1000 - self.floor_us))
        # A hiccup only ever adds time, so where a prompt took longer than a longer one, its timing is the bad one.
        self._costs_us = list(accumulate(reversed(self._costs_us), min))[::-1]
        self.tokens_per_event = idle.tokens_per_event
        self.gap_us = idle.token_ms and 1000 * idle.token_ms * idle.tokens_per_event
        self.longest_tokens = self._tokens[-1]
        # Part of the floor is the model's own first step, which holds other streams up too.
        self.step_us = min(self.floor_us, round(2000 * (idle.token_ms or idle.floor_ms)))
        self._beaten = 0

    @property
    def disproved(self) -> bool:
        return self._beaten >= _DISPROOFS

    def check_against(self, request: RequestState) -> None:
        """Load only ever adds time, so a request that beats the idle server by far shows a bad timing."""
        due, usage = request.due, request.usage
        if request.first_us is None or request.ttft_blurred or usage.input_tokens is None:
            return
        if usage.cached_tokens is None and (due.shared_tokens or not due.synthetic):
            return  # a cache may have answered
        uncached = usage.input_tokens - (usage.cached_tokens or 0)
        if uncached <= REACH * self.longest_tokens:
            idle_us = self.floor_us + self._at(min(uncached, self.longest_tokens))
            self._beaten += beats_idle(request.first_us - request.written_us, idle_us)

    def cost_us(self, tokens: int, cached: int = 0) -> int:
        """Tokens after a cached prefix cost what they cost at that depth, where that was timed."""
        if cached and tokens <= self.longest_tokens:
            return max(self._at(tokens) - self._at(cached), self._at(tokens - cached))
        return self._at(tokens - cached)

    def net_us(self, prefill_ms: float) -> int:
        """A prefill time that the server gave, without what the floor already holds of it."""
        return round(prefill_ms * 1000) - self._floor_model_us

    def shows_a_hit(self, ttft_us: int, tokens: int, shared: int) -> bool:
        """Whether a prompt started too soon for its shared part to have been computed."""
        return ttft_us - self.floor_us < (self.cost_us(tokens, shared) + self.cost_us(tokens)) / 2

    def _at(self, tokens: int) -> int:
        if tokens <= self._tokens[0] or len(self._tokens) == 1:
            return 0
        if tokens > self.longest_tokens:
            # The slope between two close points is mostly noise, so go on at the mean one.
            return round(self._costs_us[-1] * (tokens - self._tokens[0]) / (self.longest_tokens - self._tokens[0]))
        index = bisect_left(self._tokens, tokens)
        part = (tokens - self._tokens[index - 1]) / (self._tokens[index] - self._tokens[index - 1])
        return round(self._costs_us[index - 1] + part * (self._costs_us[index] - self._costs_us[index - 1]))


class PrefillLog:
    """First tokens in order of time, with the running total of the prefill that they stand for."""

    def __init__(self, curve: IdleCurve | None) -> None:
        self._curve = curve
        self.firsts_us: list[int] = []
        self.requests: list[int] = []
        self.written_us: list[int] = []
        self._totals_us = [0]  # before each first token, and after the last
        self.delay_us = 0  # what all prefill so far has added to the server's steps
        self._same_step: deque[RequestState] = deque()
        self._factors: dict[int, float] = {}  # by class
        self._cache_works = False  # replies say so only at their end, if at all

    def add(self, request: RequestState, first_us: int) -> None:
        cost_us = first_us - request.written_us
        if self._curve:
            due = request.due
            if due.shared_tokens and not self._cache_works:
                self._cache_works = self._curve.shows_a_hit(cost_us, due.input_tokens, due.shared_tokens)
            cached = due.shared_tokens if self._cache_works else 0
            request.prefill_factor = self._factors.get(due.class_index, 1)
            estimate_us = round(request.prefill_factor * self._curve.cost_us(due.input_tokens, cached))
            cost_us = min(cost_us, estimate_us + self._curve.step_us)
        request.behind_us = self.delay_us - request.prefill_mark_us
        # Prompts that shared a step held each other up, whichever token was sent first.
        while self._same_step and first_us - (self._same_step[0].first_us or 0) > SAME_STEP_US:
            self._same_step.popleft()
        delay_us = cost_us
        if self._curve:
            # A step is paid for once, and as much of it as a decode step takes would have passed anyway.
            spent_anyway_us = (
                self._curve.step_us if self._same_step else min(self._curve.step_us, self._curve.gap_us or 0)
            )
            delay_us = max(1, round(cost_us - spent_anyway_us))
        self.delay_us += delay_us
        for other in self._same_step:
            other.behind_us += delay_us
        self._same_step.append(request)
        self.firsts_us.append(first_us)
        self.requests.append(request.due.request)
        self.written_us.append(request.written_us)
        self._totals_us.append(self._totals_us[-1] + cost_us)

    def learn(self, request: RequestState) -> None:
        """The rest of a cached prompt can cost several times what the idle timings imply. The server's own timing
        shows that, where no other prompt shared its batch."""
        usage, curve, class_index = request.usage, self._curve, request.due.class_index
        if not (curve and request.due.shared_tokens and usage.cached_tokens and usage.prefill_ms) or request.behind_us:
            return
        if estimate_us := curve.cost_us(usage.input_tokens or request.due.input_tokens, usage.cached_tokens):
            request.prefill_factor = max(1, curve.net_us(usage.prefill_ms) / estimate_us)
            self._factors[class_index] = (
                self._factors.get(class_index, request.prefill_factor) + request.prefill_factor
            ) / 2

    def within(self, from_us: int, to_us: int) -> range:
        return range(bisect_left(self.firsts_us, from_us), bisect_right(self.firsts_us, to_us))

    def cost_us(self, entries: range) -> int:
        return self._totals_us[entries.stop] - self._totals_us[entries.start] if entries else 0

    def joint_cost_us(self, entries: range) -> int:
        """Prompts that are computed together pay for one step between them."""
        step_us = self._curve.step_us if self._curve else 0
        return self.cost_us(entries) - max(0, len(entries) - 1) * step_us

    def forget_before(self, moment_us: int) -> None:
        stale = bisect_left(self.firsts_us, moment_us)
        del self.firsts_us[:stale], self.requests[:stale], self.written_us[:stale], self._totals_us[:stale]
