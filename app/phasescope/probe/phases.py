"""A short experiment on the idle server that measures each phase alone, sized to its speed and context.

It times tiny prompts for the overhead, and then ever longer ones, each with a short answer, for prefill and decode. It
sends one prompt twice to find a prefix cache, and drops a long one beside a stream to see how long that stalls.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from phasescope.client.http.single_request import SingleRequestClient, TimedReply
from phasescope.hints import hint_for
from phasescope.preflight import idle
from phasescope.preflight.findings import Findings
from phasescope.probe.figures import LONG_TOKENS, Measured, cache_trial, decode_tok_s, stall_trial
from phasescope.steps.timeline import DRIFT
from phasescope.workload.text import MIN_WORDS

BUDGET_S = 50  # after the preflight

# Shares of the budget.
_OVERRUN_SHARE = 1.2  # when a request takes longer than was foreseen
_CURVE_SHARE = 0.65
_NEEDED_TINY_SHARE = 0.2  # for the tiny prompts that give a median
_MORE_TINY_SHARE = 0.05  # for those that only refine it
# Shares of the time that is left, for one prompt of the test.
_CACHE_PROMPT_SHARE = 0.2
_STALL_PROMPT_SHARE = 0.4

_SHORTEST_TOKENS = 128
_LONGEST_TOKENS = 131_072
_UNKNOWN_CONTEXT_TOKENS = 32_768
_SMALL_CONTEXT_TOKENS = 4096  # up to here the lengths double, and beyond it they grow fourfold
_VERY_LONG_S = 5  # for a prompt beyond LONG_TOKENS
_CACHE_TOKENS = 2048  # hosted models cache nothing under about half of this

_TINY_SAMPLES = 7
_SAMPLES = 3
_CHEAP_MS = 800  # a TTFT that there is time to repeat
_FEW_TOKENS = 2
_LEAST_STREAM_TOKENS = 12
_MOST_STREAM_TOKENS = 64
_MOST_BYSTANDER_TOKENS = 4096  # for the stream that a long prompt is dropped beside
_STEADY_EVENTS = 10  # of that stream, before the drop
UNKNOWN_TOKEN_MS = 20.0
_POLL_S = 0.01
_MOST_CACHE_TRIES = 16
_ONE_REPLICA = "Probe one replica at its own address."


class _StepFailed(Exception):
    """A step cannot go on. The message is safe to show."""


class IdleExperiment:
    def __init__(self, client: SingleRequestClient, found: Findings, progress: idle.OnProgress) -> None:
        self.measured = Measured()
        self._client = client
        self._calibration = found.calibration
        self._progress = progress
        self._token_ms = (found.idle and found.idle.token_ms) or UNKNOWN_TOKEN_MS
        self._paid = client.route.endpoint.vendor is not None
        self._context_tokens = found.calibration.max_input_tokens or found.context_tokens or _UNKNOWN_CONTEXT_TOKENS
        self._few_tokens = _FEW_TOKENS
        self._tiny_words = MIN_WORDS
        self._steady_events = _STEADY_EVENTS
        # A buffer holds the first token back until it fills, so every answer must be long enough to fill it.
        if found.idle and found.idle.is_buffered:
            self._few_tokens = self._stream_tokens()
            self._tiny_words = idle.SHORT_WORDS
            self._steady_events *= 2
        self._until_s = 0.0
        self._seems_a_fleet = False

    def lengths(self) -> list[int]:
        """The prompt lengths to try, as far as time allows."""
        context = self._context_tokens
        room = min(int(idle.CONTEXT_SHARE * context), context - _MOST_STREAM_TOKENS - 8)
        longest = max(1, min(room, _LONGEST_TOKENS))
        if self._paid:
            longest = min(longest, idle.PAID_TOKENS)
        factor = 2 if context <= _SMALL_CONTEXT_TOKENS else 4
        lengths = []
        tokens = _SHORTEST_TOKENS
        while tokens * idle.LONGER_BY <= longest:
            lengths.append(tokens)
            tokens *= factor
        return [*lengths, longest]

    def most_tokens(self) -> tuple[int, int]:
        """Input and output, for a server that is paid by the token."""
        lengths = self.lengths()
        requests = _TINY_SAMPLES + _SAMPLES * (len(lengths) + 3)
        input_tokens = _SAMPLES * (sum(lengths) + 2 * lengths[-1]) + requests * 2 * idle.SHORT_WORDS
        answer_tokens = max(_MOST_STREAM_TOKENS, self._client.http.min_output_tokens)
        return input_tokens, requests * answer_tokens + _MOST_BYSTANDER_TOKENS

    async def run(self, interrupted: Callable[[], bool]) -> None:
        """However it ends, `measured` holds what was measured."""
        loop = asyncio.get_running_loop()
        self._until_s = loop.time() + BUDGET_S
        last_s = loop.time() + BUDGET_S * _OVERRUN_SHARE
        steps = asyncio.create_task(self._steps())
        while not (steps.done() or interrupted() or loop.time() > last_s):
            await asyncio.wait([steps], timeout=0.05)
        if steps.cancel():
            cause = "It was interrupted" if interrupted() else "Its time ran out"
            self.measured.notes.append(f"{cause}, so the figures are those measured until then.")
        with contextlib.suppress(asyncio.CancelledError):
            await steps

    async def _steps(self) -> None:
        with self._step("overhead"):
            await self._overhead()
        if not self.measured.tiny:
            return
        with self._step("curve"):
            await self._curve()
        if not self.measured.by_length:
            return
        with self._step("cache test"):
            await self._cache()
        with self._step("stall test"):
            await self._stall()

    @contextlib.contextmanager
    def _step(self, name: str) -> Iterator[None]:
        try:
            yield
        except _StepFailed as failed:
            self.measured.notes.append(f"The {name} stopped early: {failed}")

    async def _overhead(self) -> None:
        self._progress("timing a tiny prompt")
        tiny = self.measured.tiny
        while len(tiny) < _TINY_SAMPLES:
            share = _NEEDED_TINY_SHARE if len(tiny) < _SAMPLES else _MORE_TINY_SHARE
            if self._left_s() <= BUDGET_S * (1 - share):
                return
            tiny.append(await self._call(self._client.text(self._tiny_words), self._few_tokens))

    async def _curve(self) -> None:
        by_length = self.measured.by_length
        for wanted in self.lengths():
            tokens = wanted
            if by_length:
                tokens = self._affordable(wanted)
                if tokens < min(wanted, idle.LONGER_BY * by_length[-1][0].input_tokens):
                    self.measured.notes.append("Longer prompts were left out, since they would take too long here.")
                    return
            self._progress(f"timing a prompt of {tokens:,} tokens")
            reply = await self._call(self._text(tokens), max(self._stream_tokens(), self._few_tokens))
            if (reply.usage.input_tokens or tokens) < idle.CUT_SHARE * tokens:
                raise _StepFailed(f"the server counted only {reply.input_tokens:,} of about {tokens:,} prompt tokens.")
            replies = [reply]
            by_length.append(replies)
            if pace := decode_tok_s(reply):
                self._token_ms = 1000 / pace
            if reply.ttft_ms >= _CHEAP_MS and self._may_have_stalled(reply):
                again = await self._call(self._text(tokens), max(self._stream_tokens(), self._few_tokens))
                reply = replies[0] = min(reply, again, key=lambda each: each.ttft_ms)
            while reply.ttft_ms < _CHEAP_MS and len(replies) < _SAMPLES:
                replies.append(await self._call(self._text(tokens), self._few_tokens))

    def _may_have_stalled(self, reply: TimedReply) -> bool:
        shorter = idle.idle_curve_of(self._quickest(self.measured.by_length[:-1]))
        slow = reply.ttft_ms > DRIFT * shorter.ttft_ms(reply.input_tokens)
        return slow and reply.ttft_ms / 1000 < self._left_s() / 2

    def _affordable(self, wanted: int) -> int:
        last = self.measured.by_length[-1][0]
        answer_s = 2 * self._stream_tokens() * self._token_ms / 1000
        room_s = self._left_s() - BUDGET_S * (1 - _CURVE_SHARE) - answer_s
        if wanted > LONG_TOKENS and last.input_tokens > 0.9 * LONG_TOKENS:
            room_s = min(room_s, _VERY_LONG_S)
        return min(wanted, idle.tokens_within(room_s, self._quickest(self.measured.by_length)))

    def _quickest(self, by_length: list[list[TimedReply]]) -> list[TimedReply]:
        return [min(replies, key=lambda reply: reply.ttft_ms) for replies in (self.measured.tiny, *by_length)]

    async def _cache(self) -> None:
        usual = self._longest_timed(_CACHE_TOKENS, self._left_s() * _CACHE_PROMPT_SHARE)
        self._progress(f"sending a prompt of {usual.input_tokens:,} tokens twice")
        text = self._client.text(usual.words)
        first = await self._call(text, self._few_tokens)
        until_left_s = self._left_s() * (1 - _CACHE_PROMPT_SHARE)
        has_it = Counter([first.replica])  # all are "" where no reply names its replica
        # More tries, for a cache that fills late and for a router. A cache of whole answers must not pass.
        for tries in range(1, _MOST_CACHE_TRIES + 1):
            repeat = await self._call(text + " please" * tries, self._few_tokens)
            if has_it[repeat.replica]:
                self.measured.cache = cache_trial(first, repeat, usual.ttft_ms, self.measured)
                if self.measured.cache.works:
                    self._seems_a_fleet = tries > 1 and not (self._paid or repeat.replica)
                    return
            has_it[repeat.replica] += 1
            is_sure = repeat.replica and has_it[repeat.replica] > 2
            if is_sure or (tries > 1 and (self._paid or self._left_s() < until_left_s)):
                break
        if not self.measured.cache:
            raise _StepFailed(f"the router sent each try to another replica. {_ONE_REPLICA}")

    async def _stall(self) -> None:
        if self._seems_a_fleet or len(self._client.replicas) > 1:
            raise _StepFailed(f"requests go to several replicas, so a long prompt may miss the stream. {_ONE_REPLICA}")
        usual = self._longest_timed(LONG_TOKENS, self._left_s() * _STALL_PROMPT_SHARE)
        self._progress(f"dropping a prompt of {usual.input_tokens:,} tokens beside a stream")
        fastest = max(decode_tok_s(replies[0]) or 1000 / self._token_ms for replies in self.measured.by_length)
        answer_tokens = min(
            round(2 * usual.ttft_ms / 1000 * fastest) + _MOST_STREAM_TOKENS,  # to outlast the prefill
            _MOST_BYSTANDER_TOKENS,
            self._context_tokens * 3 // 4,
        )
        repeatable = usual.ttft_ms < _CHEAP_MS and not self._paid
        for _ in range(_SAMPLES if repeatable else 1):
            await self._stall_once(usual.words, answer_tokens)

    async def _stall_once(self, words: int, answer_tokens: int) -> None:
        client = self._client
        request = client.new_request()
        stream = asyncio.create_task(self._call(client.text(idle.SHORT_WORDS), answer_tokens, request))

        async def streamed(events: int) -> None:
            while not stream.done() and len(client.events_of(request)) < events:
                await asyncio.sleep(_POLL_S)
            if stream.done():
                stream.result()

        try:
            await streamed(self._steady_events)
            if stream.done():
                raise _StepFailed("the server's answers are too short to watch.")
            long = await self._call(client.text(words), self._few_tokens)
            await streamed(len(client.events_of(request)) + 1)
        finally:
            stream.cancel()
            await asyncio.gather(stream, return_exceptions=True)
        trial = stall_trial(client.events_of(request), long)
        if not trial:
            raise _StepFailed(
                "the stream ended before the long prompt's answer began. "
                "The server takes one request at a time, or its answers are too short to watch."
            )
        self.measured.stalls.append(trial)

    def _longest_timed(self, tokens: int, within_s: float) -> TimedReply:
        """The median reply of the longest length that is at most about `tokens` and quick enough."""
        for replies in reversed(self.measured.by_length):
            median = sorted(replies, key=lambda reply: reply.ttft_ms)[len(replies) // 2]
            if median.input_tokens < 1.2 * tokens and median.ttft_ms < within_s * 1000:
                return median
        raise _StepFailed("the server is too slow for it to fit in the time.")

    async def _call(self, text: str, output_tokens: int, request: int | None = None) -> TimedReply:
        reply = await self._client.call(text, output_tokens, request)
        fault = reply.fault
        if not fault:
            return reply
        if fault.kind == "empty" and output_tokens < _MOST_STREAM_TOKENS and request is None:
            self._few_tokens = _MOST_STREAM_TOKENS  # a model that reasons may say nothing so soon
            return await self._call(self._client.text(reply.words), self._few_tokens)
        raise _StepFailed(f"{fault.kind}: {fault.message.rstrip('.')}. {hint_for(fault.kind, fault.message)}")

    def _text(self, tokens: int) -> str:
        return self._client.text(max(idle.SHORT_WORDS, self._calibration.words(tokens)))

    def _stream_tokens(self) -> int:
        """About a second's worth."""
        return max(_LEAST_STREAM_TOKENS, min(round(1000 / self._token_ms), _MOST_STREAM_TOKENS))

    def _left_s(self) -> float:
        return self._until_s - asyncio.get_running_loop().time()
