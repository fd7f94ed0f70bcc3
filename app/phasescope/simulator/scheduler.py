"""Continuous batching, step by step in virtual time. No I/O and no clock.

A request arrives, waits in the queue, and is admitted when the batch and the KV cache have room for it. Each step
gives every streaming request one token, and also computes prompts from the head of the queue, up to a budget of
tokens. A prompt's last chunk gives its first token. When the KV cache cannot hold a stream's next token, the newest
request is preempted and goes back to the head of the queue. Where answers are reserved at admission, it never is.
Where chunks do not mix with decode, prompts have steps of their own, so the streams stand still until none is left. A
request whose prompt a prefill worker has computed streams from the step in which it is admitted.

`advance` moves time; `submit`, `cancel` and `configure` act at the time last reached.
"""

import bisect
import math
import random
from collections import OrderedDict
from dataclasses import dataclass
from operator import itemgetter

from phasescope.servers.config import ENDLESS_CACHE_TOKENS, SchedulerConfig
from phasescope.simulator.cache import KEY_TOKENS, BlockCache
from phasescope.simulator.request import Request
from phasescope.simulator.streams import Slot, Streams
from phasescope.steps.cost import StepCost

_WHOLE_PROMPTS_TOKENS = 8192  # a step's budget without chunked prefill, though one prompt is never split


@dataclass(slots=True)
class _Step:
    start_s: float
    end_s: float
    chunks: dict[Slot, int]  # how far each prompt gets
    decodes: bool  # it gives each stream a token


class Scheduler:
    def __init__(self, config: SchedulerConfig, cost: StepCost, seed: int = 0, every_token: bool = True) -> None:
        """Without `every_token` it is far quicker, but a stream is up to date only once it ends or after `settle`."""
        self.config = config
        self.cost = cost
        self.now_s = 0.0
        self.cache = BlockCache(config.cache_tokens or ENDLESS_CACHE_TOKENS, config.block_tokens or KEY_TOKENS)
        self.preemptions = 0
        self.prefix_queries = 0  # in tokens, as are the hits
        self.prefix_hits = 0
        self._random = random.Random(seed)
        self._every_token = every_token
        self._arriving: list[tuple[float, Request]] = []  # by when each reaches the queue
        self._queue: OrderedDict[Request, None] = OrderedDict()  # first come, first served
        self._slots: dict[Request, Slot] = {}  # oldest first
        self._streams = Streams(self.cache.block_tokens)
        # An endless cache is as well allotted at once, which is quicker.
        self._reserves_answers = config.reserves_answers or not config.cache_tokens
        self._joining: list[Slot] = []  # they have their first token, and stream from the next step on
        self._part_done: Slot | None = None  # the prompt that the last chunk left unfinished
        self._short_of_room: Request | None = None
        self._step: _Step | None = None
        self._changed: list[Request] = []

    @property
    def running(self) -> int:
        return len(self._slots)

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def kv_usage(self) -> float:
        """As the engines report it, without the room that is only reserved."""
        used = self.cache.used
        if self._reserves_answers:
            used -= sum(map(self._streams.tokens_to_come, self._slots.values()))
        return used / self.cache.capacity

    @property
    def next_event_s(self) -> float:
        """When `advance` next has something to do or to tell; infinite when idle."""
        if self._changed:
            return self.now_s
        return self._next_due_s()

    def submit(self, request: Request) -> None:
        """Takes a request of at least one token each way, or sets its `error` if it could never fit."""
        if self.fail_if_too_large(request):
            return
        if not self.config.caches_prefixes:
            request.block_keys = ()
        if request.is_transferred:
            way_s = self.cost.transfer_s(request.prompt_tokens, self.config.transfer_tok_s)
            request.overhead_s = self.now_s - request.sent_s + way_s
        else:
            way_s = self.cost.front_end_s(request.prompt_tokens)
            request.overhead_s = way_s
        held_s = 0.0
        if self._streams.slots:
            held_s = self.cost.admission_steps * self._decode_s()
        bisect.insort(self._arriving, (self.now_s + way_s + held_s, request), key=itemgetter(0))

    def cancel(self, request: Request) -> None:
        """Frees its slot and its cache at once. A step under way still takes its time."""
        if self._drop(request):
            self._start_step()

    def configure(self, config: SchedulerConfig) -> None:
        """A lower batch limit lets running requests end. A smaller cache preempts them at once."""
        self.config = config
        self.cache.resize(config.cache_tokens or ENDLESS_CACHE_TOKENS)
        arriving = [request for _, request in self._arriving]
        for request in [*arriving, *self._queue, *self._slots]:
            if self.fail_if_too_large(request):
                self._drop(request)
        while self.cache.used > self.cache.capacity:
            self._preempt_newest()
        self._start_step()

    def advance(self, to_s: float) -> list[Request]:
        """Runs up to a finite time. Lists a request once for each token that it got, and once if it failed.

        Without `every_token`, only the last token counts.
        """
        while (due_s := self._next_due_s()) <= to_s:
            self.now_s = due_s
            while self._arriving and self._arriving[0][0] <= due_s:
                self._queue[self._arriving.pop(0)[1]] = None
            if self._step and self._step.end_s <= due_s:
                self._end_step(self._step)
                self._step = None
            self._start_step()
        self.now_s = max(to_s, self.now_s)
        changed = self._changed
        self._changed = []
        return changed

    def coast(self, until_s: float) -> None:
        """A short cut through the steps before `until_s` in which nothing happens but decoding."""
        step = self._step
        if self._every_token or step is None or step.chunks or self._joining or self._changed:
            return
        streams = self._streams
        until_s = min(until_s, self._next_arrival_s())
        if self._queue and not (self._batch_is_full() or self._short_of_room in self._queue):
            return  # the next step admits one
        most_growth = 0 if self._reserves_answers else len(streams.slots) * self.cache.block_tokens
        while step.end_s < until_s and not streams.ending() and self.cache.free >= most_growth:
            streams.log_step(step.end_s)
            for slot in self._needing_a_block():
                self.cache.grow(slot.lease)
            step.start_s = step.end_s
            step.end_s += self._decode_s() * self._noise_factor()
        self.now_s = max(step.start_s, self.now_s)

    def settle(self) -> None:
        self._streams.settle_all()

    def _next_arrival_s(self) -> float:
        return self._arriving[0][0] if self._arriving else math.inf

    def _next_due_s(self) -> float:
        return min(self._next_arrival_s(), self._step.end_s if self._step else math.inf)

    def _start_step(self) -> None:
        if self._step is None:
            self._step = self._next_step()

    def _next_step(self) -> _Step | None:
        while self._queue and next(iter(self._queue)).is_transferred and (slot := self._admit(math.inf)):
            self._joining.append(slot)
        chunks: dict[Slot, int] = {}
        mixes = self.config.mixes_chunks
        if not mixes and (chunks := self._next_chunks()):
            return self._plan(chunks, decodes=False)
        self._gather_streams()
        if mixes:
            chunks = self._next_chunks()
        return self._plan(chunks, decodes=bool(self._streams.slots))

    def _batch_is_full(self) -> bool:
        return self.running >= (self.config.batch_limit or math.inf)

    def _gather_streams(self) -> None:
        """For the next step. Where the cache cannot hold their next token, the newest give way."""
        for slot in self._joining:
            if not slot.left:
                self._streams.join(slot)
        self._joining.clear()
        for slot in self._needing_a_block():
            while not slot.left and not self.cache.grow(slot.lease):
                self._preempt_newest()

    def _needing_a_block(self) -> list[Slot]:
        return [] if self._reserves_answers else self._streams.needing_a_block()

    def _room_for(self, tokens: int) -> int:
        return self.cache.in_whole_blocks(tokens) + (self.config.state_tokens or 0)

    def _next_chunks(self) -> dict[Slot, int]:
        """The prompts of the next step, admitted from the queue as far as its token budget goes."""
        if budget := self.config.step_tokens:
            return self._chunked_prompts(budget)
        return self._whole_prompts()

    def _chunked_prompts(self, budget: int) -> dict[Slot, int]:
        chunks: dict[Slot, int] = {}
        if self.config.mixes_chunks and self.config.streams_share_chunk is not False:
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
        budget = _WHOLE_PROMPTS_TOKENS
        slot = self._part_done or self._admit(math.inf)
        self._part_done = None
        while slot:
            chunks[slot] = slot.request.tokens
            budget -= slot.request.tokens - slot.computed
            slot = self._admit(budget)
        return chunks

    def _admit(self, most_tokens: float) -> Slot | None:
        request = next(iter(self._queue), None)
        if request is None or self._batch_is_full():
            return None
        hit_tokens = self.cache.hit_tokens(request.block_keys, request.tokens)
        computed = request.tokens - 1 if request.is_transferred else hit_tokens
        if request.tokens - computed > most_tokens:
            return None
        tokens = request.prompt_tokens + request.output_tokens if self._reserves_answers else request.tokens
        lease = self.cache.lease(request.block_keys, self._room_for(tokens), hit_tokens)
        if lease is None:
            self._short_of_room = request
            return None
        self._short_of_room = None
        del self._queue[request]
        slot = Slot(request, lease, computed)
        self._slots[request] = slot
        self.cache.share(lease, computed)
        if request.admitted_s is None:
            request.admitted_s = self.now_s
            if request.prefill is None:
                request.cached_tokens = hit_tokens
                self.prefix_queries += request.prompt_tokens
                self.prefix_hits += hit_tokens
        return slot

    def _decode_s(self) -> float:
        return self.cost.decode_s(len(self._streams.slots), self._streams.context_tokens)

    def _noise_factor(self) -> float:
        if not self.cost.noise:
            return 1
        return self._random.lognormvariate(0, self.cost.noise)

    def _plan(self, chunks: dict[Slot, int], decodes: bool) -> _Step | None:
        if not (chunks or decodes):
            return None
        step_s = self._decode_s() if decodes else self.cost.weights_s
        if chunks:
            step_s += self.cost.prefill_s((slot.computed, end) for slot, end in chunks.items())
            step_s -= self.cost.weights_s  # prompts and streams share one reading of the weights
        return _Step(self.now_s, self.now_s + step_s * self._noise_factor(), chunks, decodes)

    def _end_step(self, step: _Step) -> None:
        if step.decodes:
            self._end_decoding()
        for slot, end in step.chunks.items():
            if not slot.left:
                slot.computed = end
                self.cache.share(slot.lease, end)
                if end == slot.request.tokens:
                    self._give_first_token(slot)

    def _end_decoding(self) -> None:
        streams = self._streams
        ending = streams.ending()
        streams.log_step(self.now_s)
        if self._every_token:
            streams.settle_all()
        self._changed += [slot.request for slot in (streams.slots if self._every_token else ending)]
        for slot in ending:
            self._vacate(slot)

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
        request.preemptions += 1
        self.preemptions += 1
        self._queue[request] = None
        self._queue.move_to_end(request, last=False)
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
        elif request in self._queue:
            del self._queue[request]
        else:
            before = len(self._arriving)
            self._arriving = [entry for entry in self._arriving if entry[1] is not request]
            return len(self._arriving) < before
        return True

    def fail_if_too_large(self, request: Request) -> bool:
        tokens = request.prompt_tokens + request.output_tokens
        if self._room_for(tokens) <= self.cache.capacity:
            return False
        request.error = (
            f"This request needs {tokens:,} tokens of KV cache, and the whole cache holds "
            f"{self.cache.capacity:,}. Shorten the request or enlarge the cache."
        )
        self._changed.append(request)
        return True
