"""Whether requests that share a prefix are sent to a replica that has it."""

from collections import ChainMap
from collections.abc import MutableMapping
from itertools import islice
from typing import NamedTuple

from phasescope.analysis.fleet.counting import Slices
from phasescope.analysis.fold.columns import NONE
from phasescope.analysis.fold.counters import PrefixCounts, ReplicaKey
from phasescope.analysis.fold.request import Requests
from phasescope.events import Due
from phasescope.steps.idle import IdleCurve

_NEARLY_ALL = 0.85  # a cache leaves out the last block
_MOST_KEPT = 40_000  # prefixes; beyond it, the half that was used longest ago is forgotten

Key = tuple[str, int]


class _Homes(NamedTuple):
    latest: str
    tokens: dict[str, int]  # how much of the prefix each replica has been sent


class _Prompt(NamedTuple):
    due: Due
    tokens: int
    cached_tokens: int
    ttft_us: int
    blurred: bool


class PrefixHomes:
    def __init__(self, known: MutableMapping[Key, _Homes] | None = None) -> None:
        self._known = {} if known is None else known

    def draft(self) -> "PrefixHomes":
        """One that can be told of more requests, without a change to this one."""
        return PrefixHomes(ChainMap({}, self._known))

    def forget_the_oldest(self) -> None:
        if len(self._known) > _MOST_KEPT:
            self._known = dict(islice(self._known.items(), _MOST_KEPT // 2, None))

    def count(self, slices: Slices, requests: Requests, idle: IdleCurve | None) -> None:
        """For requests that have ended, in that order. Each counts for the replica that computed its prompt."""
        homes = {row: home for home, rows in slices.grouped(requests.due_us) for row in rows.tolist()}
        columns = requests.due, requests.input_tokens, requests.cached_tokens, requests.ttft_us, requests.ttft_blurred
        prompts = list(map(_Prompt, *(column.tolist() for column in columns)))
        for row in requests.answered.nonzero()[0].tolist():
            elsewhere = requests.prefill_replica[row]
            key = ReplicaKey(elsewhere or requests.replica[row], bool(elsewhere))
            self._follow(homes[row].replicas[key].prefixes, prompts[row], key.name, idle)

    def _follow(self, counts: PrefixCounts, prompt: _Prompt, replica: str, idle: IdleCurve | None) -> None:
        due = prompt.due
        # Older recordings number no conversations, but there a user has one at a time.
        conversation = ("user", due.user) if due.conversation is None else ("conversation", due.conversation)
        opening = ("opening", due.opening)
        earlier = self._known.get(conversation if due.turn > 1 else opening)
        shared = min(due.shared_tokens, prompt.tokens)
        if earlier and shared and not prompt.blurred:
            had = max(self._had(opening, replica), self._had(conversation, replica) * (due.turn > 1))
            _count(counts, prompt, shared, min(had, shared), earlier.latest == replica, idle)
        if due.turn == 1 and due.opening:
            self._note(opening, replica, shared or prompt.tokens, afresh=False)
        if due.conversation is not None or (due.user >= 0 and not due.opening):
            self._note(conversation, replica, prompt.tokens + due.output_tokens, afresh=due.turn == 1)

    def _had(self, key: Key, replica: str) -> int:
        homes = self._known.get(key)
        return homes.tokens.get(replica, 0) if homes else 0

    def _note(self, key: Key, replica: str, tokens: int, afresh: bool) -> None:
        homes = None if afresh else self._known.get(key)
        self._known.pop(key, None)  # so that it moves to the end
        self._known[key] = _Homes(replica, (homes.tokens if homes else {}) | {replica: tokens})


def _count(counts: PrefixCounts, prompt: _Prompt, shared: int, had: int, stayed: bool, idle: IdleCurve | None) -> None:
    told = prompt.cached_tokens
    cached = had if told == NONE else min(told, shared)
    counts.moved += not stayed
    if stayed or cached >= _NEARLY_ALL * shared:
        counts.kept_ttft_us.add(prompt.ttft_us)
        counts.kept_told += told != NONE
        counts.kept_hits += 2 * told >= shared
        return
    counts.apart_ttft_us.add(prompt.ttft_us)
    if idle and prompt.tokens <= idle.reach_tokens:
        counts.priced += 1
        counts.cost_us += max(0, idle.cost_us(prompt.tokens, cached) - idle.cost_us(prompt.tokens, shared))
