"""The requests that are streaming, kept so that a step costs the same however many there are.

Every stream gets a token in every step. So the steps are logged once, and a stream remembers only how far it has read
that log. `settle` brings its request up to date. The step in which a stream ends, and those in which it needs another
block of the KV cache, are known from the moment at which it joins.
"""

from collections import defaultdict
from dataclasses import dataclass

from phasescope.simulator.cache import Lease
from phasescope.simulator.request import Request


@dataclass(slots=True, eq=False)
class Slot:
    """A request's place in the batch, from its admission to its end or preemption."""

    request: Request
    lease: Lease
    computed: int  # tokens whose keys and values are in the cache
    left: bool = False  # a step under way may still list it
    steps: int = 0  # while it streams, the length of the log when it was last settled


class Streams:
    def __init__(self, block_tokens: int) -> None:
        self.slots: dict[Slot, int] = {}  # oldest first, each with the number of its last step
        self.context_tokens = 0
        self._steps = 0  # that have ended
        self._ends_s: list[float] = []  # of the latest steps
        self._by_last_step: defaultdict[int, list[Slot]] = defaultdict(list)
        self._block_tokens = block_tokens
        self._by_block_phase: defaultdict[int, dict[Slot, None]] = defaultdict(dict)

    def join(self, slot: Slot) -> None:
        """At the start of a step."""
        request = slot.request
        slot.steps = self._steps
        last_step = self._steps + request.output_tokens - len(request.token_times_s) - 1
        self.slots[slot] = last_step
        self.context_tokens += slot.computed
        self._by_last_step[last_step].append(slot)
        self._same_phase(slot)[slot] = None

    def leave(self, slot: Slot) -> None:
        if slot not in self.slots:
            return
        self.settle(slot)
        self.context_tokens -= slot.computed
        del self._same_phase(slot)[slot]
        last_step = self.slots.pop(slot)
        self._by_last_step[last_step].remove(slot)
        if not self._by_last_step[last_step]:
            del self._by_last_step[last_step]

    def needing_a_block(self) -> list[Slot]:
        """For the step that is about to start. A prompt's last token got its room at admission."""
        slots = self._by_block_phase[self._steps % self._block_tokens]
        return [slot for slot in slots if slot.computed + self._steps - slot.steps >= slot.request.prompt_tokens]

    def tokens_to_come(self, slot: Slot) -> int:
        if slot in self.slots:
            return self.slots[slot] + 1 - self._steps
        return slot.request.output_tokens - len(slot.request.token_times_s)

    def ending(self) -> list[Slot]:
        """Those whose last token comes from the step under way."""
        return list(self._by_last_step.get(self._steps, ()))

    def log_step(self, end_s: float) -> None:
        self._steps += 1
        self._ends_s.append(end_s)
        self.context_tokens += len(self.slots)

    def settle(self, slot: Slot) -> None:
        tokens = self._steps - slot.steps
        if not tokens:
            return
        slot.request.token_times_s += self._ends_s[-tokens:]
        slot.computed += tokens
        slot.steps = self._steps

    def settle_all(self) -> None:
        for slot in self.slots:
            self.settle(slot)
        self._ends_s.clear()

    def _same_phase(self, slot: Slot) -> dict[Slot, None]:
        return self._by_block_phase[(slot.steps - slot.computed) % self._block_tokens]
