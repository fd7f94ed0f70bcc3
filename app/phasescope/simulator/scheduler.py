"""Continuous batching, step by step in virtual time. No I/O and no clock.

A request arrives, waits in the queue, and is admitted when the batch and the KV cache have room for it. Each step
gives every streaming request one token, and also computes prompts from the head of the queue, up to a budget of
tokens. A prompt's last chunk gives its first token. When the KV cache cannot hold a stream's next token, the newest
request is preempted and goes back to the head of the queue. With separate workers, prompts get steps of their own.

`advance` moves time; `submit`, `cancel` and `configure` act at the time last reached.
"""

import math
import random
from collections import OrderedDict
from dataclasses import dataclass

from phasescope.simulator.cache import BLOCK_TOKENS, BlockCache, Lease, blocks_for
from phasescope.simulator.hardware import Hardware
from phasescope.simulator.request import Request
from phasescope.simulator.switches import Switches
from phasescope.simulator.waiting import Queue, WaitCause


@dataclass(slots=True, eq=False)
class _Slot:
    """A request's place in the batch, from its admission to its end or preemption."""

    request: Request
    lease: Lease
    computed: int  # tokens whose keys and values are in the cache
    accounted_s: float  # its accounts are complete up to this time
    streaming: bool = False
    left: bool = False  # a step under way may still list it


@dataclass(frozen=True, slots=True)
class _PlannedStep:
    start_s: float
    end_s: float
    streams: list[_Slot]
    chunks: dict[_Slot, int]  # how far each prompt gets
    decode_s: float  # how long it would take without the prompts
    prefill_s: float  # and without the streams
    noise_factor: float


class Scheduler:
    def __init__(self, switches: Switches | None = None, hardware: Hardware | None = None, seed: int = 0) -> None:
        self.switches = switches or Switches()
        self.hardware = hardware or Hardware()
        self.now_s = 0.0
        self.cache = BlockCache(self.switches.cache_tokens)
        self.preemptions = 0
        self.prefix_queries = 0  # in tokens, as are the hits
        self.prefix_hits = 0
        self._random = random.Random(seed)
        self._arriving: OrderedDict[Request, float] = OrderedDict()
        self._queue = Queue()
        self._slots: dict[Request, _Slot] = {}  # oldest first
        self._part_done: _Slot | None = None  # the prompt that the last chunk left unfinished
        self._short_of_room: Request | None = None
        self._main_step: _PlannedStep | None = None
        self._prefill_step: _PlannedStep | None = None  # on the separate prefill worker
        self._changed: list[Request] = []

    @property
    def running(self) -> int:
        return len(self._slots)

    @property
    def waiting(self) -> int:
        return len(self._queue.requests)

    @property
    def next_event_s(self) -> float:
        """When `advance` next has something to do or to tell; infinite when idle."""
        if self._changed:
            return self.now_s
        return self._next_due_s()

    def submit(self, request: Request) -> None:
        """Takes a request of at least one token each way, or sets its `error` if it could never fit."""
        if not self._fail_if_too_large(request):
            request.accounts.overhead_s = self.hardware.overhead_s
            self._arriving[request] = self.now_s + self.hardware.overhead_s

    def cancel(self, request: Request) -> None:
        """Frees its slot and its cache at once. A step under way still takes its time."""
        if self._drop(request):
            self._start_steps()

    def configure(self, switches: Switches) -> None:
        """A lower batch limit lets running requests end. A smaller cache preempts them at once."""
        self.switches = switches
        self.cache.resize(switches.cache_tokens)
        for request in [*self._arriving, *self._queue.requests, *self._slots]:
            if self._fail_if_too_large(request):
                self._drop(request)
        while self.cache.used > self.cache.capacity:
            self._preempt_newest()
        self._start_steps()

    def advance(self, to_s: float) -> list[Request]:
        """Runs up to a finite time. Lists a request once for each token that it got, and once if it failed."""
        while (due_s := self._next_due_s()) <= to_s:
            self._pass_time(due_s)
            while self._arriving and next(iter(self._arriving.values())) <= due_s:
                self._queue.join(self._arriving.popitem(last=False)[0])
            if self._main_step and self._main_step.end_s <= due_s:
                self._end_step(self._main_step)
                self._main_step = None
            if self._prefill_step and self._prefill_step.end_s <= due_s:
                self._end_step(self._prefill_step)
                self._prefill_step = None
            self._start_steps()
        self._pass_time(max(to_s, self.now_s))
        changed = self._changed
        self._changed = []
        return changed

    def _next_due_s(self) -> float:
        due_s = next(iter(self._arriving.values()), math.inf)
        for step in (self._main_step, self._prefill_step):
            if step and step.end_s < due_s:
                due_s = step.end_s
        return due_s

    def _pass_time(self, to_s: float) -> None:
        self._queue.elapse(to_s - self.now_s)
        self.now_s = to_s

    def _start_steps(self) -> None:
        separate = self.switches.separate_workers
        if self._main_step is None:
            streams = self._streams_with_room()
            chunks = {} if separate else self._next_chunks()
            self._main_step = self._plan(streams, chunks)
        if separate and self._prefill_step is None:
            self._prefill_step = self._plan([], self._next_chunks())
        self._queue.cause = self._cause_of_waiting()

    def _prefill_under_way(self) -> bool:
        return bool(self._prefill_step or (self._main_step and self._main_step.chunks))

    def _cause_of_waiting(self) -> WaitCause:
        if self.running >= self.switches.batch_limit:
            return WaitCause.BATCH_LIMIT
        if self._short_of_room in self._queue.requests:
            return WaitCause.KV_CACHE
        if self._prefill_under_way():
            return WaitCause.PREFILL
        return WaitCause.DECODE

    def _streams_with_room(self) -> list[_Slot]:
        """The streams of the next step. Where the cache cannot hold their next token, the newest give way."""
        streams = [slot for slot in self._slots.values() if slot.streaming]
        for slot in streams:
            if slot.computed == slot.lease.blocks * BLOCK_TOKENS:
                while not slot.left and not self.cache.grow(slot.lease):
                    self._preempt_newest()
        return [slot for slot in streams if not slot.left]

    def _next_chunks(self) -> dict[_Slot, int]:
        """The prompts of the next step, admitted from the queue as far as its token budget goes."""
        if self._prefill_under_way():  # on the other worker, just after a switch
            return {}
        if self.switches.chunked_prefill:
            return self._chunked_prompts()
        return self._whole_prompts()

    def _chunked_prompts(self) -> dict[_Slot, int]:
        chunks: dict[_Slot, int] = {}
        budget = self.hardware.chunk_tokens
        while budget > 0:
            slot = self._part_done or self._admit(math.inf)
            if slot is None:
                break
            chunks[slot] = min(slot.request.tokens, slot.computed + budget)
            budget -= chunks[slot] - slot.computed
            self._part_done = None
            if chunks[slot] < slot.request.tokens:
                self._part_done = slot
        return chunks

    def _whole_prompts(self) -> dict[_Slot, int]:
        """The first prompt may be of any length, and the others must fit in what it leaves of the budget."""
        chunks: dict[_Slot, int] = {}
        budget = self.hardware.prefill_batch_tokens
        slot = self._part_done or self._admit(math.inf)
        self._part_done = None
        while slot:
            chunks[slot] = slot.request.tokens
            budget -= slot.request.tokens - slot.computed
            slot = self._admit(budget)
        return chunks

    def _admit(self, most_tokens: float) -> _Slot | None:
        request = self._queue.head()
        if request is None or self.running >= self.switches.batch_limit:
            return None
        hit_tokens = self.cache.hit_tokens(request.block_keys, request.tokens)
        if request.tokens - hit_tokens > most_tokens:
            return None
        lease = self.cache.lease(request.block_keys, request.tokens, hit_tokens)
        if lease is None:
            self._short_of_room = request
            return None
        self._short_of_room = None
        self._queue.leave(request)
        slot = _Slot(request, lease, hit_tokens, self.now_s)
        self._slots[request] = slot
        if request.admitted_s is None:
            request.admitted_s = self.now_s
            request.cached_tokens = hit_tokens
            self.prefix_queries += request.prompt_tokens
            self.prefix_hits += hit_tokens
        return slot

    def _plan(self, streams: list[_Slot], chunks: dict[_Slot, int]) -> _PlannedStep | None:
        if not streams and not chunks:
            return None
        hardware = self.hardware
        noise_factor = 1.0
        if hardware.noise:
            noise_factor = self._random.lognormvariate(0, hardware.noise)
        decode_s = hardware.decode_s(len(streams), sum([slot.computed for slot in streams]))
        prefill_s = 0.0
        step_s = decode_s
        if chunks:
            prefill_s = hardware.prefill_s((slot.computed, end) for slot, end in chunks.items())
            step_s = decode_s + prefill_s - hardware.weights_s  # prompts and streams share one reading of the weights
        return _PlannedStep(
            start_s=self.now_s,
            end_s=self.now_s + step_s * noise_factor,
            streams=streams,
            chunks=chunks,
            decode_s=decode_s * noise_factor,
            prefill_s=prefill_s * noise_factor,
            noise_factor=noise_factor,
        )

    def _end_step(self, step: _PlannedStep) -> None:
        stalled_s = 0.0
        if step.chunks:
            stalled_s = step.end_s - step.start_s - step.decode_s
        for slot in step.streams:
            if not slot.left:
                accounts = slot.request.accounts
                accounts.handover_s += step.start_s - slot.accounted_s
                accounts.decode_s += step.decode_s
                accounts.stalled_s += stalled_s
                slot.accounted_s = step.end_s
                slot.computed += 1
                self._give_token(slot)
        for slot, end in step.chunks.items():
            if not slot.left:
                self._account_for_chunk(slot, step)
                slot.computed = end
                self.cache.share(slot.lease, end)
                if end == slot.request.tokens:
                    slot.streaming = True
                    self._give_token(slot)

    def _account_for_chunk(self, slot: _Slot, step: _PlannedStep) -> None:
        accounts = slot.request.accounts
        span_s = step.end_s - slot.accounted_s
        slot.accounted_s = step.end_s
        if slot.request.token_times_s:
            accounts.preempted_s += span_s
            return
        own_s = self.hardware.prefill_s([(slot.computed, step.chunks[slot])]) * step.noise_factor
        accounts.prefill_s += own_s
        accounts.prefill_wait_s += step.prefill_s - own_s
        accounts.decode_wait_s += span_s - step.prefill_s

    def _give_token(self, slot: _Slot) -> None:
        request = slot.request
        request.token_times_s.append(self.now_s)
        self._changed.append(request)
        if request.finished:
            self._vacate(slot)

    def _preempt_newest(self) -> None:
        """It goes back to the head of the queue, and whatever the cache loses of it is computed again."""
        request, slot = next(reversed(self._slots.items()))
        self._vacate(slot)
        if request.token_times_s:
            request.accounts.preempted_s += self.now_s - slot.accounted_s
        else:
            request.accounts.cache_wait_s += self.now_s - slot.accounted_s
        request.preemptions += 1
        self.preemptions += 1
        self._queue.join(request, first=True)
        self._short_of_room = request

    def _vacate(self, slot: _Slot) -> None:
        del self._slots[slot.request]
        slot.left = True
        self.cache.share(slot.lease, slot.computed)
        self.cache.release(slot.lease)
        if self._part_done is slot:
            self._part_done = None

    def _drop(self, request: Request) -> bool:
        """Says whether it was still here."""
        if request in self._slots:
            self._vacate(self._slots[request])
        elif request in self._queue.requests:
            self._queue.leave(request)
        else:
            return self._arriving.pop(request, None) is not None
        return True

    def _fail_if_too_large(self, request: Request) -> bool:
        tokens = request.prompt_tokens + request.output_tokens
        if blocks_for(tokens) <= self.cache.capacity:
            return False
        request.error = (
            f"This request needs {tokens:,} tokens of KV cache, and the whole cache holds "
            f"{self.cache.capacity * BLOCK_TOKENS:,}. Shorten the request or enlarge the cache."
        )
        self._changed.append(request)
        return True
