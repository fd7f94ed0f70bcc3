"""The flat records that the engine gives out, the recording stores and the analysis folds.

Times are integer microseconds from the start of the run. Recordings store these structs by
position: a field may be added at the end, with a default, but never moved or removed.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from phasescope.profile.model import Profile, Stage
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import COUNTERS

OK = "ok"
CANCELLED = "cancelled"  # by the tool: time up, or quit
HUNG_UP = "hung_up"  # by a user of the workload who leaves mid-answer
NO_USER = -1  # an open-loop arrival
LONG_PROMPT_USER = -2
MAX_REPLICA_NAMES = 256  # in one run. A worker gives out one more, which shows that it has dropped the rest.
SUSPENDED_US = 1_000_000  # a worker whose heartbeat is later than this was not running, as after Ctrl-Z


class _Event(Struct, array_like=True, gc=False):
    at_us: int


class Due(_Event, tag=1):
    """A request should leave now. It may yet wait for a cap or a connection."""

    request: int
    user: int
    class_index: int
    input_tokens: int  # as expected, until the server gives its count
    output_tokens: int  # as asked for
    turn: int = 1
    shared_tokens: int = 0  # how much of the prompt the server has been sent before, on purpose
    clipped: bool = False  # shortened to fit the context
    synthetic: bool = True  # not from a dataset, so its length was aimed at
    conversation: int | None = None  # the same in all its turns
    opening: int = 0  # the same for prompts that begin with the same words, as with a shared prefix; 0 if unknown


class Sent(_Event, tag=2):
    """The request was written on an open connection. A second one replaces the first after a stale connection."""

    request: int
    connect_us: int | None = None  # only for a new connection
    late_us: int = 0  # how long the worker itself took to get it out


class Usage(Struct, array_like=True, gc=False):
    """What the server says of one request."""

    input_tokens: int | None = None  # cached ones included
    output_tokens: int | None = None  # reasoning included
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    queue_ms: float | None = None
    prefill_ms: float | None = None
    decode_ms: float | None = None
    impossible: bool = False  # it also gave a figure that cannot be true, which is left out


class Untimed(Struct, array_like=True, frozen=True, gc=False):
    """Signs in a reply that its output events may not hold all the tokens that its usage counts."""

    blanks_before: int = 0  # chunks with empty text before the first output, which are either tokens or pings
    tail_us: int = 0  # from the last output to a finish reason that came by itself
    other_events: int = 0  # with `n` above 1, only the first choice to reach each token is timed
    tool_call: bool = False  # a parser may have held tokens back


class Ended(_Event, tag=3):
    request: int
    outcome: str  # OK, CANCELLED, HUNG_UP or an error's kind
    message: str = ""
    stopped: bool = False  # the model ended the answer itself, so usage may count an end-of-sequence token
    usage: Usage | None = None
    untimed: Untimed | None = None
    retry_after_us: int = 0  # how long the server told the user to stay away
    thought_events: int = 0  # so many of its first output events proved to be reasoning, by tags in their text
    other_model: str = ""  # the model that the reply named, if that is not the one asked for


class LevelBegan(_Event, tag=4):
    stage: Stage
    warmup: bool = False
    merges: bool = False  # it follows the last move so closely that both make one level
    by_hand: bool = False
    repeat: int = 0  # from 1, while --repeat sets the load. The pause before a repeat has its number.
    cool_down: bool = False  # the load goes on uncounted, so that the requests of the level before end under it
    suspended: bool = False  # a pause in which phasescope itself was not running


class Pulse(_Event, tag=5):
    """A worker's own health since its last pulse."""

    worker: int
    span_us: int
    cpu_us: int
    # How late each heartbeat ran. There are a hundred a second, and the bound is for recordings from elsewhere.
    lags_us: Annotated[tuple[int, ...], Meta(max_length=100_000)]


class ServerReading(_Event, tag=6):
    """One reading of the server's metrics, summed over replicas. Counters are totals since its start."""

    running: float | None = None
    waiting: float | None = None
    kv_usage: float | None = None  # 0 to 1; the fullest replica
    preemptions: float | None = None
    cache_hits: float | None = None
    cache_queries: float | None = None
    queue_s: float | None = None
    prefill_s: float | None = None
    replica: str = ""  # a named reading is that replica's alone, and comes beside the sum
    replicas: int = 1  # how many the sum covers. A router can pass one replica's page off as its own.
    role: str = ""  # "prefill" or "decode", where a named replica's page says so
    mixed_up: bool = False  # the pages so far came from different replicas, so none of their figures holds
    # Of speculative decoding. An engine has either the three counters or the two gauges.
    drafts: float | None = None
    draft_tokens: float | None = None
    accepted_tokens: float | None = None
    acceptance_length: float | None = None
    acceptance_rate: float | None = None

    def fell_since(self, earlier: "ServerReading") -> bool:
        """A counter that falls shows a restart, or the page of another replica."""
        pairs = ((getattr(earlier, name), getattr(self, name)) for name in COUNTERS)
        return any(before is not None and after is not None and after < before for before, after in pairs)


class GpuReading(_Event, tag=12):
    """New values on one exporter's page, for all of its GPUs together."""

    exporter: int
    exporters: int  # how many there are, since some of them do not make the whole
    count: int
    watts: float
    compute_activity: float | None = None  # 0 to 1, the mean
    memory_activity: float | None = None
    # By the energy counter, where the page's values are far apart.
    mean_watts: float | None = None
    mean_over_us: int = 0


class Notice(_Event, tag=7):
    """A warning that no figure implies, such as a worker's death."""

    kind: str
    message: str


class Identified(_Event, tag=8):
    """A reply showed which server this is."""

    server: str


class SearchResult(Struct, frozen=True):
    by: Literal["concurrency", "rate"]
    best: float | int | None = None
    first_failing: float | int | None = None
    done: bool = False
    confidence: Literal["high", "medium", "low"] = "low"
    message: str = ""  # what was found and how sure it is, or what is being tried
    # With --repeat, each search's best load (0 if it had none), and their 95% confidence interval.
    repeats: tuple[float | int, ...] = ()
    interval: tuple[float, float] | None = None
    upper_bound: bool = False  # a warm cache or short levels may have flattered it, so the limit may be any lower load

    @property
    def range(self) -> tuple[float, float | None]:
        """The bracket, widened by how much repeated searches differed."""
        best = self.best or 0
        low, high = self.interval or (best, best)
        return 0 if self.upper_bound else min(low, best), self.first_failing and max(high, self.first_failing)


class Searched(_Event, tag=9):
    result: SearchResult


class Finished(_Event, tag=10):
    """The end of the run."""


class Served(_Event, tag=11):
    """Which replica has a request. It comes before the request's first output, and a second one replaces the first."""

    request: int
    replica: str
    known_by: Literal["address", "reply"] = "reply"
    prefill_replica: str = ""  # where prefill has workers of its own


Event = (
    Due
    | Sent
    | Served
    | Ended
    | LevelBegan
    | Pulse
    | ServerReading
    | GpuReading
    | Notice
    | Identified
    | Searched
    | Finished
)


_BUFFERED_SHARE = 0.5  # of a stream's gaps


class IdleTimings(Struct, frozen=True):
    """What the preflight timed on the idle server."""

    floor_ms: float  # a tiny prompt's TTFT
    floor_tokens: int  # that prompt's uncached length
    prefill: tuple[tuple[int, float], ...] = ()  # (uncached tokens, TTFT in ms), shortest first
    token_ms: float | None = None  # one stream's pace
    clumped_share: float | None = None  # of its gaps, those under a millisecond
    tokens_per_event: float = 1
    floor_model_ms: float | None = None  # the part of the floor that the server says was prefill
    other_requests: int | None = None  # that its metrics showed meanwhile. With any, it was not idle.

    @property
    def is_buffered(self) -> bool:
        """A buffer sits between the server and this client."""
        return (self.clumped_share or 0) >= _BUFFERED_SHARE


class ResultSource(Struct, frozen=True):
    """Where a result came from, if phasescope did not measure it."""

    tool: str  # such as "vllm bench serve"
    version: str | None = None
    token_times: bool = False  # the file has the time of every chunk; else the figures are the tool's own
    aligned: bool = False  # it has start times too; without them, one stream cannot be placed against another


class RunInfo(Struct, frozen=True):
    """What is known before the first event. It holds no secret."""

    profile: Profile  # resolved: its target has the URL, model and API in use, and its seed is set
    started_at: str = ""  # ISO 8601
    version: str = ""
    server: str | None = None  # the name of an engine, or of a hosted API's vendor
    context_tokens: int | None = None
    idle: IdleTimings | None = None
    workers: int = 1
    clock: Literal["kernel", "ordinary"] = "ordinary"
    notes: list[str] = field(default_factory=list)  # what the preflight found and left out
    config: SchedulerConfig = SchedulerConfig()  # as the server reports it
    source: ResultSource | None = None
    label: str = ""  # the user's name for the run
