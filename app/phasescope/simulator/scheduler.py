"""Continuous batching, step by step in virtual time. No I/O and no clock.

A request arrives, waits in the queue, and is admitted when the batch and the KV cache have room for it. Each step
gives every streaming request one token, and also computes prompts from the head of the queue, up to a budget of
tokens. A prompt's last chunk gives its first token. When the KV cache cannot hold a stream's next token, the newest
request is preempted and goes back to the head of the queue. With separate workers, prompts get steps of their own.

`advance` moves time; `submit`, `cancel` and `configure` act at the time last reached.
"""

import bisect
import math
import random
from dataclasses import dataclass
from operator import itemgetter

from phasescope.simulator.cache import BLOCK_TOKENS, BlockCache, blocks_for
from phasescope.simulator.hardware import Hardware
from phasescope.simulator.request import Request
from phasescope.simulator.streams import Slot, Streams
from phasescope.simulator.switches import Switches
from phasescope.simulator.waiting import Queue, WaitCause


@dataclass(slots=True)
class _PlannedStep:
    start_s: float
    end_s: float
    chunks: dict[Slot, int]  # how far each prompt gets
    decode_s: float  # how long it would take without the prompts
    prefill_s: float  # and without the streams
    noise_factor: float


class Scheduler:
    def __init__(
        self,
        switches: Switches | None = None,
        hardware: Hardware | None = None,
        seed: int = 0,
        every_token: bool = True,
    ) -> None:
        """Without `every_token` it is far quicker, but a stream is up to date only once it ends or after `settle`."""
        self.switches = switches or Switches()
        self.hardware = hardware or Hardware()
        self.now_s = 0.0
        self.cache = BlockCache(self.switches.cache_tokens)
        self.preemptions = 0
        self.prefix_queries = 0  # in tokens, as are the hits
        self.prefix_hits = 0
        self._random = random.Random(seed)
        self._every_token = every_token
        self._arriving: list[tuple[float, Request]] = []  # by when each reaches the queue
        self._queue = Queue()
        self._slots: dict[Request, Slot] = {}  # oldest first
        self._streams = Streams()
        self._joining: list[Slot] = []  # they have their first token, and stream from the next step on
        self._part_done: Slot | None = None  # the prompt that the last chunk left unfinished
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
        if self._fail_if_too_large(request):
            return
        if not self.hardware.caches_prefixes:
            request.block_keys = ()
        accounts = request.accounts
        accounts.overhead_s = self.hardware.front_end_s(request.prompt_tokens)
        held_s = 0.0
        if self._streams.slots:
            held_s = self.hardware.admission_steps * self._decode_s()
        accounts.decode_wait_s += held_s
        bisect.insort(self._arriving, (self.now_s + accounts.overhead_s + held_s, request), key=itemgetter(0))

    def cancel(self, request: Request) -> None:
        """Frees its slot and its cache at once. A step under way still takes its time."""
        if self._drop(request):
            self._start_steps()

    def configure(self, switches: Switches) -> None:
        """A lower batch limit lets running requests end. A smaller cache preempts them at once."""
        self.switches = switches
        self.cache.resize(switches.cache_tokens)
        arriving = [request for _, request in self._arriving]
        for request in [*arriving, *self._queue.requests, *self._slots]:
            if self._fail_if_too_large(request):
                self._drop(request)
        while self.cache.used > self.cache.capacity:
            self._preempt_newest()
        self._start_steps()

    def advance(self, to_s: float) -> list[Request]:
        """Runs up to a finite time. Lists a request once for each token that it got, and once if it failed.

        Without `every_token`, only the last token counts.
        """
        while (due_s := self._next_due_s()) <= to_s:
            self._pass_time(due_s)
            while self._arriving and self._arriving[0][0] <= due_s:
                self._queue.join(self._arriving.pop(0)[1])
            if self._main_step and self._main_step.end_s <= due_s:
                self._end_decoding(self._main_step)
                self._end_chunks(self._main_step)
                self._main_step = None
            if self._prefill_step and self._prefill_step.end_s <= due_s:
                self._end_chunks(self._prefill_step)
                self._prefill_step = None
            self._start_steps()
        self._pass_time(max(to_s, self.now_s))
        changed = self._changed
        self._changed = []
        return changed

    def coast(self, until_s: float) -> None:
        """A short cut through the steps before `until_s` in which nothing happens but decoding."""
        step = self._main_step
        if self._every_token or step is None or self._prefill_under_way() or self._joining or self._changed:
            return
        streams = self._streams
        until_s = min(until_s, self._next_arrival_s())
        if self.waiting and self._queue.cause is WaitCause.DECODE:
            return
        while step.end_s < until_s and not streams.ending() and self.cache.free >= len(streams.slots):
            streams.log_step(step.end_s, step.decode_s, 0)
            for slot in streams.needing_a_block():
                self.cache.grow(slot.lease)
            step.decode_s = self._decode_s() * self._noise_factor()
            step.start_s = step.end_s
            step.end_s += step.decode_s
        self._pass_time(max(step.start_s, self.now_s))

    def settle(self) -> None:
        self._streams.settle_all()

    def _next_arrival_s(self) -> float:
        return self._arriving[0][0] if self._arriving else math.inf

    def _next_due_s(self) -> float:
        due_s = self._next_arrival_s()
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
            self._gather_streams()
            chunks = {} if separate else self._next_chunks()
            if chunks or self._streams.slots:
                self._main_step = self._plan(self._decode_s(), chunks)
        if separate and self._prefill_step is None:
            chunks = self._next_chunks()
            if chunks:
                self._prefill_step = self._plan(self.hardware.weights_s, chunks)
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

    def _gather_streams(self) -> None:
        """For the next step. Where the cache cannot hold their next token, the newest give way."""
        for slot in self._joining:
            if not slot.left:
                self._streams.join(slot, self.now_s)
        self._joining.clear()
        for slot in self._streams.needing_a_block():
            while not slot.left and not self.cache.grow(slot.lease):
                self._preempt_newest()

    def _next_chunks(self) -> dict[Slot, int]:
        """The prompts of the next step, admitted from the queue as far as its token budget goes."""
        if self._prefill_under_way():  # on the other worker, just after a switch
            return {}
        if self.switches.chunked_prefill:
            return self._chunked_prompts()
        return self._whole_prompts()

    def _chunked_prompts(self) -> dict[Slot, int]:
        chunks: dict[Slot, int] = {}
        budget = self.hardware.chunk_tokens
        if self.hardware.streams_share_chunk:
            budget -= len(self._streams.slots)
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

    def _whole_prompts(self) -> dict[Slot, int]:
        """The first prompt may be of any length, and the others must fit in what it leaves of the budget."""
        chunks: dict[Slot, int] = {}
        budget = self.hardware.prefill_batch_tokens
        slot = self._part_done or self._admit(math.inf)
        self._part_done = None
        while slot:
            chunks[slot] = slot.request.tokens
            budget -= slot.request.tokens - slot.computed
            slot = self._admit(budget)
        return chunks

    def _admit(self, most_tokens: float) -> Slot | None:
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
        slot = Slot(request, lease, hit_tokens, self.now_s)
        self._slots[request] = slot
        if request.admitted_s is None:
            request.admitted_s = self.now_s
            request.cached_tokens = hit_tokens
            self.prefix_queries += request.prompt_tokens
            self.prefix_hits += hit_tokens
        return slot

    def _decode_s(self) -> float:
        return self.hardware.decode_s(len(self._streams.slots), self._streams.context_tokens)

    def _noise_factor(self) -> float:
        if not self.hardware.noise:
            return 1
        return self._random.lognormvariate(0, self.hardware.noise)

    def _plan(self, decode_s: float, chunks: dict[Slot, int]) -> _PlannedStep:
        hardware = self.hardware
        noise_factor = self._noise_factor()
        prefill_s = 0.0
        step_s = decode_s
        if chunks:
            prefill_s = hardware.prefill_s((slot.computed, end) for slot, end in chunks.items())
            step_s = decode_s + prefill_s - hardware.weights_s  # prompts and streams share one reading of the weights
        return _PlannedStep(
            start_s=self.now_s,
            end_s=self.now_s + step_s * noise_factor,
            chunks=chunks,
            decode_s=decode_s * noise_factor,
            prefill_s=prefill_s * noise_factor,
            noise_factor=noise_factor,
        )

    def _end_decoding(self, step: _PlannedStep) -> None:
        streams = self._streams
        stalled_s = 0.0
        if step.chunks:
            stalled_s = step.end_s - step.start_s - step.decode_s
        ending = streams.ending()
        streams.log_step(step.end_s, step.decode_s, stalled_s)
        if self._every_token:
            streams.settle_all()
        self._changed += [slot.request for slot in (streams.slots if self._every_token else ending)]
        for slot in ending:
            self._vacate(slot)

    def _end_chunks(self, step: _PlannedStep) -> None:
        for slot, end in step.chunks.items():
            if not slot.left:
                self._account_for_chunk(slot, step)
                slot.computed = end
                self.cache.share(slot.lease, end)
                if end == slot.request.tokens:
                    self._give_first_token(slot)

    def _account_for_chunk(self, slot: Slot, step: _PlannedStep) -> None:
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

    def _give_first_token(self, slot: Slot) -> None:
        """Or the first after a preemption."""
        request = slot.request
        request.token_times_s.append(self.now_s)
        if self._every_token or request.finished:
            self._changed.append(request)
        if request.finished:
            self._vacate(slot)
        else:
            self._joining.append(slot)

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

    def _vacate(self, slot: Slot) -> None:
        del self._slots[slot.request]
        self._streams.leave(slot)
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
            before = len(self._arriving)
            self._arriving = [entry for entry in self._arriving if entry[1] is not request]
            return len(self._arriving) < before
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
