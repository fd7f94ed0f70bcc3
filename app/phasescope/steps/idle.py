"""What a prompt takes on a server that has nothing else to do.

A request's own prefill is looked up in the timings themselves, and not in a `StepCost` fitted to them. They hold what
no formula does, such as a vision encoder's time, and what the fit missed would look like a wait in a queue.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from phasescope.events import IdleTimings
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.cost import StepCost
from phasescope.steps.detection import Floats
from phasescope.steps.timings import LoneRequest, StepGroup, lone_requests, lone_ttft_s

# Prompts up to this many times the longest timed one are estimated. Beyond that, attention may bend the curve too far.
_REACH = 4
_MOST_KNOWN = 4096
_TINY_TOKENS = 8
STREAM_TOKENS = 30  # of the answer that the preflight times


def idle_timings(cost: StepCost, config: SchedulerConfig, longest_tokens: int) -> IdleTimings:
    """What the preflight would have timed on such a server."""
    tokens = np.geomspace(_TINY_TOKENS, max(2 * _TINY_TOKENS, longest_tokens), 8).round()
    (_, floor_ms), *prefill = zip(map(int, tokens), (1000 * lone_ttft_s(cost, config, tokens)).tolist(), strict=True)
    return IdleTimings(
        floor_ms=floor_ms,
        floor_tokens=_TINY_TOKENS,
        prefill=tuple(prefill),
        token_ms=1000 * cost.decode_s(1, _TINY_TOKENS),
        floor_model_ms=1000 * cost.prefill_s([(0, _TINY_TOKENS)]),
    )


class IdleCurve:
    """TTFT over prompt length: a floor that even a tiny prompt pays, and the cost of the tokens beyond it."""

    def __init__(self, idle: IdleTimings) -> None:
        self.timed = ((idle.floor_tokens, idle.floor_ms), *idle.prefill)
        self.floor_us = idle.floor_ms * 1000
        self.tokens_per_event = idle.tokens_per_event
        self.gap_us = 1000 * (idle.token_ms or 0) * idle.tokens_per_event  # 0 if it was not timed
        tokens = [idle.floor_tokens]
        costs_us = [0.0]
        for length, ttft_ms in idle.prefill:
            if length > tokens[-1]:
                tokens.append(length)
                costs_us.append(max(0, ttft_ms * 1000 - self.floor_us))
        self._tokens = np.array(tokens)
        # A hiccup only ever adds time, so where a prompt took longer than a longer one, its timing is the bad one.
        self._costs_us = np.minimum.accumulate(costs_us[::-1])[::-1]
        # The slope between two close points is mostly noise, so the curve goes on at the mean one.
        self._token_us = float(self._costs_us[-1]) / max(1, tokens[-1] - tokens[0])
        self._known_us: dict[tuple[int, int], int] = {}
        self.reach_tokens = _REACH * tokens[-1]
        self.first_step_us = min(self.floor_us, self._model_share_of_floor_us(idle))

    def _model_share_of_floor_us(self, idle: IdleTimings) -> float:
        if idle.floor_model_ms is not None:
            return idle.floor_model_ms * 1000
        if not self.gap_us:
            return self.floor_us
        return 2 * self.gap_us + idle.floor_tokens * self._token_us  # a step with a prompt is the slower kind

    @cached_property
    def lone_requests(self) -> tuple[LoneRequest, ...]:
        return lone_requests(*np.transpose(self.timed))

    @property
    def steps(self) -> tuple[StepGroup, ...]:
        """Those of the one stream that was timed. Beside a level with any batch, they show what a stream costs."""
        if not self.gap_us:
            return ()
        return (StepGroup(STREAM_TOKENS, 1, STREAM_TOKENS, 0, self.gap_us / 1000),)

    @property
    def path_us(self) -> float:
        """The part of the floor that is spent outside the model: the network, a gateway, the tokenizer."""
        return self.floor_us - self.first_step_us

    def costs_us(self, tokens: ArrayLike, cached: ArrayLike = 0) -> Floats:
        """Beyond the floor. Tokens after a cached prefix cost what they cost at that depth."""
        at_depth_us = self._at(tokens) - self._at(cached)
        costs_us: Floats = np.maximum(at_depth_us, self._at(np.subtract(tokens, cached)))
        return costs_us

    def cost_us(self, tokens: int, cached: int = 0) -> int:
        """Remembered, since a live view asks again and again for each request in flight."""
        if (tokens, cached) not in self._known_us:
            if len(self._known_us) >= _MOST_KNOWN:
                self._known_us.clear()
            self._known_us[tokens, cached] = round(float(self.costs_us(tokens, cached)))
        return self._known_us[tokens, cached]

    def ttft_ms(self, tokens: float) -> float:
        return (self.floor_us + float(self._at(tokens))) / 1000

    def tokens_within(self, cost_us: float) -> float:
        """About the longest prompt that costs no more than that beyond the floor."""
        if cost_us < self._costs_us[-1]:
            return float(np.interp(cost_us, self._costs_us, self._tokens))
        if not self._token_us:
            return math.inf
        return float(self._tokens[-1] + (cost_us - self._costs_us[-1]) / self._token_us)

    def _at(self, tokens: ArrayLike) -> Floats:
        beyond = np.maximum(0, np.subtract(tokens, self._tokens[-1]))
        costs_us: Floats = np.interp(np.asarray(tokens), self._tokens, self._costs_us) + beyond * self._token_us
        return costs_us
