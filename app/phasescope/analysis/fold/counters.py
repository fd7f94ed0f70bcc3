"""What was counted and measured in one slice of time, in a form that adds up.

Every field is a whole number, a histogram, or a group of those. So slices merge by one generic rule, and the order in
which they are merged changes nothing.
"""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from phasescope.analysis.fold.gpus import ExporterCounters
from phasescope.analysis.fold.histogram import Histogram
from phasescope.steps.accounts import PaceSums, Peak, StepAccounts, WaitAccounts

T = TypeVar("T")

MILLIONTHS = 1_000_000  # the unit in which fractions are kept as whole numbers
# A worker that uses less of a core than this and is still late was held up by its machine, and not by its load.
COMFORTABLE_CPU = 0.6


@dataclass(slots=True)
class CacheCounts:
    """Prompt tokens that the server took from its prefix cache, by the usage of its replies."""

    cached_tokens: int = 0
    reported_prompt_tokens: int = 0  # the prompts whose usage had a cached count
    unreported_prompt_tokens: int = 0  # those whose usage had none

    @property
    def cacheable_tokens(self) -> int:
        """SGLang leaves out a count of zero. So once any reply has a count, the others are misses."""
        if not self.reported_prompt_tokens:
            return 0
        return self.reported_prompt_tokens + self.unreported_prompt_tokens


@dataclass(slots=True)
class PromptGroup(CacheCounts):
    """The answered requests of one turn of a conversation, or of one band of prompt lengths."""

    ttft_us: Histogram = field(default_factory=Histogram)
    input_tokens: int = 0
    # Only by turn:
    reusable_tokens: int = 0  # sent before on purpose, so a prefix cache could have had them
    costed_requests: int = 0  # those for which the idle timings could price a miss
    miss_cost_us: int = 0  # the idle prefill time of the reusable tokens that were not cached


@dataclass(slots=True)
class Counters(CacheCounts):
    """One class of requests."""

    # These count in the slice in which the request was due.
    sent: int = 0
    ok: int = 0
    failed: int = 0
    cancelled: int = 0
    ok_counted: int = 0  # successes whose tokens the server counted
    ok_estimated: int = 0  # successes whose tokens were estimated from their text
    ttft_us: Histogram = field(default_factory=Histogram)  # from when the request was written
    scheduled_ttft_us: Histogram = field(default_factory=Histogram)  # from when it was due
    unanswered_us: Histogram = field(default_factory=Histogram)  # how long those with no first token had waited
    # Lower bounds from the answers that were in flight, cancelled or timed out.
    silence_us: Histogram = field(default_factory=Histogram)  # since the latest token of each
    unfinished_e2e_us: Histogram = field(default_factory=Histogram)  # since each was written, answered or not
    unfinished_tpot_ns: Histogram = field(default_factory=Histogram)  # with the silence, of those that hang
    blurred_ttfts: int = 0  # left out, because the client read them too late to time them
    first_answer_us: Histogram = field(default_factory=Histogram)  # to the first token that is not reasoning
    tpot_ns: Histogram = field(default_factory=Histogram)  # without the answers during which the dial was moved
    tpot_until_move_ns: Histogram = field(default_factory=Histogram)  # those, for their level
    tpot_across_move_ns: Histogram = field(default_factory=Histogram)  # and for the whole run
    e2e_us: Histogram = field(default_factory=Histogram)
    connect_us: Histogram = field(default_factory=Histogram)
    ttft_hit_us: Histogram = field(default_factory=Histogram)  # the prompt's shared part was cached
    ttft_miss_us: Histogram = field(default_factory=Histogram)  # it was not
    by_turn: defaultdict[int, PromptGroup] = field(default_factory=lambda: defaultdict(PromptGroup))
    by_length: defaultdict[int, PromptGroup] = field(default_factory=lambda: defaultdict(PromptGroup))  # by half octave
    input_length: Histogram = field(default_factory=Histogram)
    output_length: Histogram = field(default_factory=Histogram)  # of successes
    asked_tokens: int = 0  # the answer lengths that those successes asked for
    short_answers: int = 0  # successes that ended well before the length that they asked for
    long_answers: int = 0  # successes that ran well past it
    unmatched_answers: int = 0  # successes with no TPOT, because their events do not hold their tokens
    bogus_usages: int = 0  # replies whose token counts cannot be true
    clipped: int = 0  # requests that were shortened to fit the context
    prompts_cut: int = 0  # prompts of which the server counted far less than was sent
    aimed_input_tokens: int = 0  # the lengths that generated prompts were meant to have
    landed_input_tokens: int = 0  # the server's count of the same prompts
    unasked_cached_tokens: int = 0  # cached although the workload did not share them
    answered_prompt_tokens: int = 0  # of the requests that had any output
    shareable_tokens: int = 0  # those of them that a prefix cache may rightly have held
    # By the name, the replies that named another model than the one asked for.
    fallbacks: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))  # these failed
    aliases: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))  # these are in the figures
    good: int = 0  # requests that met every limit of the SLO
    bad: int = 0
    ok_good: int = 0  # those of `good` that ran to their end
    misses: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))  # by the limit that was broken
    idle_misses: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))  # even if it had run alone

    # These count in the slice in which the tokens arrived, as do the cache counts.
    input_tokens: int = 0  # at the request's first token
    output_tokens: int = 0  # of requests that have ended
    estimated_tokens: int = 0  # those of them that no usage count vouches for
    timed_tokens: int = 0  # those of them that came after their request's first event
    pending_events: int = 0  # of requests still in flight, whose token counts are not known yet
    pending_first_events: int = 0
    streamed_tokens: int = 0  # with `streamed_events`, the tokens in an event
    streamed_events: int = 0
    stream_us: int = 0  # the sum of all gaps
    itl_us: Histogram = field(default_factory=Histogram)
    blurred_gaps: int = 0  # left out, because the client read them too late to time them

    finished: int = 0  # successes, in the slice in which they ended


@dataclass(slots=True)
class MetricSum:
    """The readings of a gauge, or the rises of a counter, on the server's metrics page."""

    millionths: int = 0
    readings: int = 0

    def add(self, value: float) -> None:
        self.millionths += round(value * MILLIONTHS)
        self.readings += 1

    @property
    def total(self) -> float:
        return self.millionths / MILLIONTHS


@dataclass(slots=True)
class ServerCounters:
    """Each sum is of the field of `ServerReading` that has its name."""

    running: MetricSum = field(default_factory=MetricSum)
    waiting: MetricSum = field(default_factory=MetricSum)
    kv_usage: MetricSum = field(default_factory=MetricSum)
    preemptions: MetricSum = field(default_factory=MetricSum)
    cache_hits: MetricSum = field(default_factory=MetricSum)
    cache_queries: MetricSum = field(default_factory=MetricSum)
    queue_s: MetricSum = field(default_factory=MetricSum)
    prefill_s: MetricSum = field(default_factory=MetricSum)
    drafts: MetricSum = field(default_factory=MetricSum)
    draft_tokens: MetricSum = field(default_factory=MetricSum)
    accepted_tokens: MetricSum = field(default_factory=MetricSum)
    acceptance_length: MetricSum = field(default_factory=MetricSum)
    acceptance_rate: MetricSum = field(default_factory=MetricSum)
    other_requests: MetricSum = field(default_factory=MetricSum)  # those of `running` that were not ours
    running_with_a_queue: Histogram = field(default_factory=Histogram)  # `running`, in the readings with any waiting
    replicas: Peak = field(default_factory=Peak)  # how many the readings cover


@dataclass(slots=True)
class ClientCounters:
    """The health of phasescope's own workers."""

    worker_us: int = 0  # the time that their heartbeats cover
    cpu_us: int = 0
    late_us: int = 0  # how much of it they were held up
    lag_us: Histogram = field(default_factory=Histogram)  # how late each heartbeat ran
    send_late_us: Histogram = field(default_factory=Histogram)  # how late each request left

    @property
    def late_share(self) -> float:
        return self.late_us / max(1, self.worker_us)


@dataclass(slots=True)
class TimeSlice:
    classes: defaultdict[int, Counters] = field(default_factory=lambda: defaultdict(Counters))
    server: ServerCounters = field(default_factory=ServerCounters)
    gpus: defaultdict[int, ExporterCounters] = field(default_factory=lambda: defaultdict(ExporterCounters))
    client: ClientCounters = field(default_factory=ClientCounters)
    steps: StepAccounts = field(default_factory=StepAccounts)
    waits: WaitAccounts = field(default_factory=WaitAccounts)
    turned_away_us: int = 0  # how long users sat out after a refusal, summed over them
    replicas: defaultdict["ReplicaKey", "ReplicaCounters"] = field(default_factory=lambda: defaultdict(ReplicaCounters))
    pages: defaultdict[str, ServerCounters] = field(default_factory=lambda: defaultdict(ServerCounters))  # of replicas

    def of_class(self, class_index: int | None) -> Counters:
        """None stands for all classes together."""
        if class_index is not None:
            return self.classes[class_index]
        if len(self.classes) == 1:
            return next(iter(self.classes.values()))
        return merged([Counters(), *self.classes.values()])


class ReplicaKey(NamedTuple):
    name: str
    prefills: bool  # for others. A worker that moves between the pools is counted in each.


@dataclass(slots=True)
class PrefixCounts:
    """Requests that share a prefix with an earlier one: kept on a replica that had it, or sent apart."""

    moved: int = 0  # sent elsewhere than the one before, whether or not that replica had the prefix
    kept_ttft_us: Histogram = field(default_factory=Histogram)
    kept_told: int = 0  # those whose replies had a cached count
    kept_hits: int = 0
    apart_ttft_us: Histogram = field(default_factory=Histogram)
    priced: int = 0  # those whose miss the idle timings could price
    cost_us: int = 0


@dataclass(slots=True)
class ReplicaCounters:
    totals: TimeSlice = field(default_factory=TimeSlice)  # with all classes as the first
    by_class: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))  # its requests
    conversations: int = 0
    prefilled_elsewhere: int = 0
    held_us: int = 0  # the time of all the requests that it had
    prompted_us: int = 0  # the time in which any of them had no first token yet
    pace: PaceSums = field(default_factory=PaceSums)
    prefixes: PrefixCounts = field(default_factory=PrefixCounts)

    @property
    def requests(self) -> Counters:
        return self.totals.classes[0]


def merged_slices(slices: Iterable[TimeSlice]) -> TimeSlice:
    """Without what they hold of each replica, which is many times the work."""
    nothing = TimeSlice()
    return merged([nothing, *(replace(each, replicas=nothing.replicas, pages=nothing.pages) for each in slices)])


def merged(parts: Sequence[T]) -> T:
    """The sum of one or more values of the same type. It shares nothing that can change with its parts."""
    whole: T = _sum(parts)
    return whole


def _sum(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if isinstance(first, Peak):
        return max(parts)
    if isinstance(first, int):
        return sum(parts)
    if isinstance(first, Histogram):
        return Histogram.merged(parts)
    if isinstance(first, defaultdict):
        grouped = defaultdict(list)
        for part in parts:
            for key, value in part.items():
                grouped[key].append(value)
        return defaultdict(first.default_factory, {key: _sum(values) for key, values in grouped.items()})
    by_field = zip(*map(attrgetter(*first.__dataclass_fields__), parts), strict=True)
    return type(first)(*map(_sum, by_field))


def packed(time_slice: TimeSlice) -> bytes:
    """A fraction of the memory. The bytes never leave the process, which makes pickle safe."""
    return zlib.compress(pickle.dumps(merged([time_slice]), pickle.HIGHEST_PROTOCOL), 1)


def unpacked(data: bytes) -> TimeSlice:
    time_slice: TimeSlice = pickle.loads(zlib.decompress(data))
    return time_slice
