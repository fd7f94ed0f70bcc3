"""A short experiment on the idle server that measures each phase alone, sized to its speed and context."""

import asyncio
import contextlib
from collections.abc import Callable

from phasescope.engine.http.single_request import Call, SingleRequestClient
from phasescope.hints import hint_for
from phasescope.preflight.checks import Findings, Progress
from phasescope.preflight.idle import SHORT_WORDS
from phasescope.preflight.probe_figures import Measured, cache_trial, decode_tok_s, stall_trial
from phasescope.workload.text import MIN_WORDS

BUDGET_S = 50  # after the preflight

_OVERRUN = 1.2  # of the budget, when a request takes longer than was foreseen
_CURVE_SHARE = 0.65
_SHORTEST_TOKENS, _LONG_TOKENS, _LONGEST_TOKENS = 128, 8192, 131_072
_UNKNOWN_CONTEXT_TOKENS, _PAID_TOKENS = 32_768, 4000
_VERY_LONG_S = 5  # for a prompt beyond _LONG_TOKENS
_CACHE_TOKENS = 2048  # hosted models cache nothing under about half of this
_TINY_SAMPLES, _SAMPLES = 7, 3
_CHEAP_MS = 800  # a TTFT that there is time to repeat
_FEW_TOKENS, _LEAST_STREAM_TOKENS, _MOST_STREAM_TOKENS, _MOST_BYSTANDER_TOKENS = 2, 12, 64, 4096
_STEADY_EVENTS = 10
_POLL_S = 0.01


class _Failed(Exception):
    """A step cannot go on. The message is safe to show."""


class Experiment:
    def __init__(self, caller: SingleRequestClient, found: Findings, progress: Progress) -> None:
        self.measured = Measured()
        self._caller, self._found, self._progress = caller, found, progress
        self._token_ms = (found.idle and found.idle.token_ms) or 20.0
        self._paid = caller.route.endpoint.vendor is not None
        self._context_tokens = found.context_tokens or _UNKNOWN_CONTEXT_TOKENS
        # A buffer holds the first token back until it fills, so every answer must be long enough to fill it.
        self._buffered = bool(found.idle and (found.idle.clumped_share or 0) >= 0.5)
        self._few_tokens = self._stream_tokens() if self._buffered else _FEW_TOKENS
        self._until_s = 0.0

    def lengths(self) -> list[int]:
        """The prompt lengths to try, as far as time allows."""
        room = min(int(0.9 * self._context_tokens), self._context_tokens - _MOST_STREAM_TOKENS - 8)
        longest = max(1, min(room, _PAID_TOKENS if self._paid else _LONGEST_TOKENS))
        step = 2 if self._context_tokens <= 4096 else 4
        ladder = (_SHORTEST_TOKENS * step**power for power in range(8))
        return [*(tokens for tokens in ladder if tokens * 1.4 <= longest), longest]

    def most_tokens(self) -> tuple[int, int]:
        """Input and output, for a server that is paid by the token."""
        lengths = self.lengths()
        requests = _TINY_SAMPLES + _SAMPLES * (len(lengths) + 3)
        input_tokens = _SAMPLES * (sum(lengths) + 2 * lengths[-1]) + requests * 2 * SHORT_WORDS
        answer_tokens = max(_MOST_STREAM_TOKENS, self._caller.client.min_output_tokens)
        return input_tokens, requests * answer_tokens + _MOST_BYSTANDER_TOKENS

    async def run(self, interrupted: Callable[[], bool]) -> None:
        """However it ends, `measured` holds what was measured."""
        loop = asyncio.get_running_loop()
        self._until_s, last_s = loop.time() + BUDGET_S, loop.time() + BUDGET_S * _OVERRUN
        steps = asyncio.create_task(self._steps())
        while not (steps.done() or interrupted() or loop.time() > last_s):
            await asyncio.wait([steps], timeout=0.05)
        if steps.cancel():
            cause = "It was interrupted" if interrupted() else "Its time ran out"
            self.measured.notes.append(f"{cause}, so the figures are those measured until then.")
        with contextlib.suppress(asyncio.CancelledError):
            await steps

    async def _steps(self) -> None:
        steps = {"overhead": self._overhead, "curve": self._curve, "cache test": self._cache, "stall test": self._stall}
        for name, step in steps.items():
            try:
                await step()
            except _Failed as failed:
                self.measured.notes.append(f"The {name} stopped early: {failed}")
            if not self.measured.tiny or (step != self._overhead and not self.measured.rungs):
                return

    async def _overhead(self) -> None:
        self._progress("timing a tiny prompt")
        tiny = self.measured.tiny
        while len(tiny) < _TINY_SAMPLES and self._left_s() > BUDGET_S * (0.8 if len(tiny) < _SAMPLES else 0.95):
            words = SHORT_WORDS if self._buffered else MIN_WORDS
            tiny.append(await self._call(self._caller.text(words), self._few_tokens))

    async def _curve(self) -> None:
        rungs = self.measured.rungs
        for wanted in self.lengths():
            tokens = self._affordable(wanted) if rungs else wanted
            if rungs and tokens < min(wanted, 1.4 * rungs[-1][0].input_tokens):
                self.measured.notes.append("Longer prompts were left out, since they would take too long here.")
                return
            self._progress(f"timing a prompt of {tokens:,} tokens")
            call = await self._call(self._text(tokens), max(self._stream_tokens(), self._few_tokens))
            if (call.usage.input_tokens or tokens) < 0.8 * tokens:
                raise _Failed(f"the server counted only {call.input_tokens:,} of about {tokens:,} prompt tokens.")
            rungs.append(calls := [call])
            if pace := decode_tok_s(call):
                self._token_ms = 1000 / pace
            cheap = call.ttft_ms < _CHEAP_MS
            while cheap and len(calls) < _SAMPLES:
                calls.append(await self._call(self._text(tokens), self._few_tokens))

    def _affordable(self, wanted: int) -> int:
        last, overhead_ms = self.measured.rungs[-1][0], self.measured.overhead_ms
        answer_s = 2 * self._stream_tokens() * self._token_ms / 1000
        room_s = self._left_s() - BUDGET_S * (1 - _CURVE_SHARE) - answer_s - overhead_ms / 1000
        if wanted > _LONG_TOKENS and last.input_tokens > 0.9 * _LONG_TOKENS:
            room_s = min(room_s, _VERY_LONG_S)
        # Attention makes prefill grow faster than the prompt.
        times_as_long = (max(0, room_s) * 1000 / max(1, last.ttft_ms - overhead_ms)) ** (1 / 1.5)
        return min(wanted, int(last.input_tokens * times_as_long))

    async def _cache(self) -> None:
        usual = self._longest_timed(_CACHE_TOKENS, self._left_s() / 5)
        self._progress(f"sending a prompt of {usual.input_tokens:,} tokens twice")
        text = self._caller.text(usual.words)
        first = await self._call(text, self._few_tokens)
        # A second try, for a cache that fills late. The endings differ, or a cache of whole answers would pass.
        for ending in (" please", " now"):
            repeat = await self._call(text + ending, self._few_tokens)
            self.measured.cache = cache_trial(first, repeat, usual.ttft_ms, self.measured)
            if self.measured.cache.works:
                return

    async def _stall(self) -> None:
        usual = self._longest_timed(_LONG_TOKENS, self._left_s() / 2.5)
        self._progress(f"dropping a prompt of {usual.input_tokens:,} tokens beside a stream")
        fastest = max(decode_tok_s(calls[0]) or 1000 / self._token_ms for calls in self.measured.rungs)
        answer_tokens = min(
            round(2 * usual.ttft_ms / 1000 * fastest) + _MOST_STREAM_TOKENS,
            _MOST_BYSTANDER_TOKENS,
            self._context_tokens * 3 // 4,
        )
        for _ in range(_SAMPLES if usual.ttft_ms < 1000 and not self._paid else 1):
            await self._stall_once(usual.words, answer_tokens)

    async def _stall_once(self, words: int, answer_tokens: int) -> None:
        caller, request = self._caller, self._caller.new_request()
        stream = asyncio.create_task(self._call(caller.text(SHORT_WORDS), answer_tokens, request))

        async def streamed(events: int) -> None:
            while not stream.done() and len(caller.events_of(request)) < events:
                await asyncio.sleep(_POLL_S)
            if stream.done():
                stream.result()

        try:
            await streamed(_STEADY_EVENTS * (2 if self._buffered else 1))
            if stream.done():
                raise _Failed("the server's answers are too short to watch.")
            long = await self._call(caller.text(words), self._few_tokens)
            await streamed(len(caller.events_of(request)) + 1)
        finally:
            stream.cancel()
            await asyncio.gather(stream, return_exceptions=True)
        if not (trial := stall_trial(caller.events_of(request), long)):
            raise _Failed(
                "the stream ended before the long prompt's answer began. "
                "The server takes one request at a time, or its answers are too short to watch."
            )
        self.measured.stalls.append(trial)

    def _longest_timed(self, tokens: int, within_s: float) -> Call:
        calls = [sorted(calls, key=lambda call: call.ttft_ms)[len(calls) // 2] for calls in self.measured.rungs]
        fitting = [call for call in calls if call.input_tokens < 1.2 * tokens and call.ttft_ms < within_s * 1000]
        if not fitting:
            raise _Failed("the server is too slow for it to fit in the time.")
        return fitting[-1]

    async def _call(self, text: str, output_tokens: int, request: int | None = None) -> Call:
        call = await self._caller.call(text, output_tokens, request)
        if call.fault and call.fault.kind == "empty" and output_tokens < _MOST_STREAM_TOKENS and request is None:
            self._few_tokens = _MOST_STREAM_TOKENS  # a model that reasons may say nothing so soon
            return await self._call(self._caller.text(call.words), self._few_tokens)
        if call.fault:
            raise _Failed(f"{call.fault.kind}: {call.fault.message.rstrip('.')}. {hint_for(call.fault.kind)}".strip())
        return call

    def _text(self, tokens: int) -> str:
        known = self._found.calibration
        return self._caller.text(max(SHORT_WORDS, round((tokens - known.overhead_tokens) / known.tokens_per_word)))

    def _stream_tokens(self) -> int:
        """About a second's worth."""
        return max(_LEAST_STREAM_TOKENS, min(round(1000 / self._token_ms), _MOST_STREAM_TOKENS))

    def _left_s(self) -> float:
        return self._until_s - asyncio.get_running_loop().time()
