"""A scheduler that keeps account of where each request's time went, which is the truth behind the verdicts."""

from dataclasses import dataclass, field

from phasescope.simulator.fleet import Fleet
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler


@dataclass(slots=True)
class Accounts:
    """Seconds by cause. For a finished request they add up to its TTFT and to the rest of its time."""

    # Before the first token.
    overhead_s: float = 0
    slot_wait_s: float = 0  # the batch was full
    cache_wait_s: float = 0  # the KV cache was full
    prefill_wait_s: float = 0  # behind other prompts, or in a step with them
    decode_wait_s: float = 0  # behind a decode step under way, or in a step with streams
    prefill_s: float = 0  # what its own steps would take on the idle server

    # After it.
    decode_s: float = 0  # what its steps would take with no prompt in them
    stalled_s: float = 0  # what other requests' prompts added to those steps
    preempted_s: float = 0  # put out of the cache, until computed again
    handover_s: float = 0  # with its first token, until the streams' next step


@dataclass(eq=False)
class AuditedRequest(Request):
    accounts: Accounts = field(default_factory=Accounts)
    ledger: list = field(default_factory=list)  # the accounts after each token: decode, stalled, preempted


class AuditedScheduler(Scheduler):
    """Nothing changes between two events, so each span between them is charged by the state at its start."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._shares = {}  # by the id of a step: of its time, decode's, all prompts', and each prompt's own

    def advance(self, to_s):
        changed = []
        while True:
            until_s = max(self.now_s, min(to_s, self.next_event_s))
            self._charge(until_s - self.now_s)
            for request in super().advance(until_s):
                accounts = request.accounts
                request.ledger.append(
                    (accounts.decode_s + accounts.handover_s, accounts.stalled_s, accounts.preempted_s)
                )
                changed.append(request)
            if until_s >= to_s:
                return changed

    def submit(self, request):
        super().submit(request)
        way_s = request.sent_s + request.overhead_s - self.now_s
        if request.prefill:  # it shares the accounts of its prefill, whose token nobody sees
            request.ledger = []
            request.accounts.overhead_s += way_s
        else:
            request.accounts.overhead_s = way_s = request.overhead_s
        for at_s, arriving in self._arriving:
            if arriving is request:
                request.accounts.decode_wait_s += max(0, at_s - self.now_s - way_s)

    def _plan(self, chunks, decodes):
        step = super()._plan(chunks, decodes)
        if step:
            spans = {slot: (slot.computed, end) for slot, end in chunks.items()}
            decode_s = self._decode_s() if decodes else self.cost.weights_s
            prefill_s = self.cost.prefill_s(spans.values()) if chunks else self.cost.weights_s
            step_s = decode_s + prefill_s - self.cost.weights_s
            own = {slot: self.cost.prefill_s([span]) / step_s for slot, span in spans.items()}
            self._shares[id(step)] = decodes * decode_s / step_s, prefill_s / step_s, own
        return step

    def _charge(self, span_s):
        cause = self._cause_of_waiting()
        for request in self._queue:
            account = "preempted_s" if request.token_times_s else cause
            setattr(request.accounts, account, getattr(request.accounts, account) + span_s)
        for request, slot in self._slots.items():
            accounts = request.accounts
            if not request.token_times_s:
                self._charge_prompt(slot, span_s)
            elif slot in self._streams.slots:
                decode_share = self._shares[id(self._step)][0]
                accounts.decode_s += span_s * decode_share
                accounts.stalled_s += span_s * (1 - decode_share)
            elif slot in self._joining:
                accounts.handover_s += span_s
            else:
                accounts.preempted_s += span_s

    def _charge_prompt(self, slot, span_s):
        prefill_share = own_share = 0
        if self._step and slot in self._step.chunks:
            _, prefill_share, own = self._shares[id(self._step)]
            own_share = own[slot]
        accounts = slot.request.accounts
        accounts.prefill_s += span_s * own_share
        accounts.prefill_wait_s += span_s * (prefill_share - own_share)
        accounts.decode_wait_s += span_s * (1 - prefill_share)

    def _cause_of_waiting(self):
        if self._batch_is_full():
            return "slot_wait_s"
        if self._short_of_room in self._queue:
            return "cache_wait_s"
        return "prefill_wait_s" if self._step and self._step.chunks else "decode_wait_s"


class AuditedFleet(Fleet):
    scheduler_type = AuditedScheduler

    def advance(self, to_s):
        changed = super().advance(to_s)
        for index in range(len(self.workers)):
            self._run(index)  # a worker books time only when it is brought up to the present
        return changed
