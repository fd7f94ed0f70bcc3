"""The summary of a run. Its JSON form is a public interface: fields are added, never changed."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from phasescope.analysis.diagnosis.verdicts import Diagnosis, StepFigures
from phasescope.analysis.figures.capacity import Capacity
from phasescope.analysis.figures.predicted import Prediction, Splits
from phasescope.events import ResultSource, SearchResult
from phasescope.profile.model import Setting
from phasescope.servers.config import SchedulerConfig

SCHEMA = 1

KnownBy = Literal["address", "reply", "timing"]
Role = Literal["prefill", "decode"]
FleetProblem = Literal["slow_replica", "uneven_load", "cache_misses", "prefill_pool", "decode_pool"]

# Slightly more than one is usual without speculative decoding, since a character can span two tokens.
_SEVERAL_TOKENS_AN_EVENT = 1.2
_TOLERABLE_OTHER_SHARE = 0.1  # of the batch


class Spread(Struct, frozen=True):
    """A run that phasescope measured has every member. Figures from elsewhere may lack any."""

    count: int | None = None
    mean: float | None = None
    min: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None
    stddev: float | None = None


class LowerBound(Struct, frozen=True):
    """What a latency is at least, once the requests that are still waiting are counted."""

    value: float
    interval: tuple[float, float] | None = None  # its 95% confidence interval


class Requests(Struct, frozen=True):
    """Only another tool's result may lack a count."""

    sent: int | None
    ok: int | None
    failed: int | None
    cancelled: int | None

    @property
    def all_failed(self) -> bool:
        """Cancelled requests count for neither side."""
        return bool(self.failed) and not self.ok


class Tokens(Struct, frozen=True):
    input: int | None  # cached ones included
    output: int | None
    cached: int | None
    counted_by: Literal["usage", "estimate"]
    estimated: int  # output tokens that the server did not count, as in cancelled requests
    cached_share: float | None
    per_event: float | None  # above 1 with speculative decoding

    @property
    def several_per_event(self) -> bool:
        """Enough to set ITL apart from TPOT."""
        return self.per_event is not None and self.per_event >= _SEVERAL_TOKENS_AN_EVENT


class Throughput(Struct, frozen=True):
    output_tok_s: float | None
    input_tok_s: float | None
    requests_s: float | None
    per_user_tok_s: float | None


class SloResult(Struct, frozen=True):
    attainment: float | None  # None while no request has been judged
    goodput_requests_s: float | None
    met: bool | None
    target: float
    judged: int
    limits_ms: dict[str, float]
    misses: dict[str, int]  # bad requests by the limit that they broke, "failed", "turned_away" or "no_answer"
    error_limit: float | None = None  # the share of requests that may fail. Within it, they are not among the judged.
    error_share: float | None = None  # the share that failed

    @property
    def has_too_many_errors(self) -> bool:
        return self.error_limit is not None and (self.error_share or 0) > self.error_limit


class TurnFigures(Struct):
    turn: int
    input_tokens: float | None  # the mean
    cached_share: float | None
    ttft_ms: Spread | None
    reusable_share: float | None = None  # of the prompt tokens, those that had been sent before on purpose
    miss_cost_ms: float | None = None  # the mean idle prefill time of the reusable tokens that were not cached

    @property
    def requests(self) -> int:
        return (self.ttft_ms or Spread()).count or 0


class Figures(Struct, frozen=True, kw_only=True):
    requests: Requests
    tokens: Tokens
    throughput: Throughput
    ttft_ms: Spread | None
    scheduled_ttft_ms: Spread | None
    first_answer_ms: Spread | None
    itl_ms: Spread | None
    tpot_ms: Spread | None
    e2e_ms: Spread | None
    connect_ms: Spread | None
    slo: SloResult | None
    input_length: Spread | None  # in tokens, as really sent
    output_length: Spread | None  # of finished answers
    ttft_hit_ms: Spread | None  # by whether the server's cache held at least half of the prompt's shared part
    ttft_miss_ms: Spread | None
    unanswered_ms: Spread | None  # how long the requests that never got a first token had waited
    turns: list[TurnFigures]  # empty without conversations
    # The next four are by keys such as "ttft_ms.p95" and "output_tok_s".
    noise: dict[str, tuple[float, float]]  # 95% confidence intervals, where there are enough samples for one
    lower_bounds: dict[str, LowerBound] = field(default_factory=dict)
    thin: list[str] = field(default_factory=list)  # the figures that have too few samples
    by_repeat: dict[str, list[float]] = field(default_factory=dict)  # with --repeat, the figure in each
    open_loop: bool = False  # if so, the TTFT that users feel is scheduled_ttft_ms
    has_reasoning: bool = False  # some answers began with reasoning, so first_answer_ms is more than TTFT

    @property
    def reusable_share(self) -> float:
        """Of the prompt tokens, those that had been sent before on purpose."""
        tokens = [(turn.requests * (turn.input_tokens or 0), turn.reusable_share or 0) for turn in self.turns]
        return sum(count * share for count, share in tokens) / max(1, sum(count for count, _ in tokens))

    def measured(self, key: str) -> float | None:
        """By a key as in `noise`."""
        latency, _, name = key.rpartition(".")
        if latency:
            return getattr(getattr(self, latency), name, None)
        return getattr(self.throughput, name, getattr(self.slo, name, None))


class ServerFigures(Struct, frozen=True):
    running: float | None
    waiting: float | None
    kv_usage: float | None
    preemptions: int | None
    cache_hit_share: float | None
    other_requests: float | None = None  # the mean of those running that were not ours

    @property
    def is_shared(self) -> bool:
        """With enough other traffic to move the figures."""
        return (self.other_requests or 0) > _TOLERABLE_OTHER_SHARE * (self.running or 0)


class SpeculationFigures(Struct, frozen=True):
    acceptance_length: float  # the tokens that a step with drafts gives a stream
    acceptance_rate: float | None  # the share of draft tokens that were accepted


class GpuFigures(Struct, frozen=True):
    """Of the GPUs that hold a model."""

    count: int
    watts: float  # of all together
    joules_per_output_token: float | None  # None with other people's traffic, whose tokens are unknown
    tokens_per_joule: float | None
    compute_activity: float | None  # 0 to 1
    memory_activity: float | None


class Replica(Figures, frozen=True, kw_only=True):
    """One replica's part of a level. A prefill worker has no figures of the streams."""

    name: str  # a server's text
    role: Role | None
    in_flight: float  # the mean number of requests that it had, waiting or streaming
    prefill_share: float | None  # of its time, what went on prompts
    steps: StepFigures | None
    server: ServerFigures | None
    diagnosis: Diagnosis


class ReplicaChange(Struct, frozen=True):
    at_s: float
    name: str
    kind: Literal["joined", "left", "restarted"]


class Fleet(Struct, frozen=True):
    count: int  # of the replicas that served the level
    known_by: KnownBy
    replicas: list[Replica]  # by role and name, with any that the metrics show to have been idle
    problem: FleetProblem | None = None
    outlier: str | None = None  # the name of the slow or overloaded replica
    evidence: str = ""  # the problem in words, which the level's answer also has
    miss_cost_ms: float | None = None  # what it adds to the mean TTFT that shared prefixes are sent apart
    unplaced: int = 0  # requests whose replica is not known
    changes: list[ReplicaChange] = field(default_factory=list)
    outliers: list[str] = field(default_factory=list)  # `outlier`, then any others with the same problem


class Level(Figures, frozen=True, kw_only=True):
    label: str  # the load, and whatever else was turned
    concurrency: int | None
    rate: float | None
    setting: Setting
    start_s: float
    duration_s: float | None  # settling included
    settle_s: float  # left out of the figures
    settled: bool
    classes: dict[str, Figures]
    server: ServerFigures | None
    diagnosis: Diagnosis
    steps: StepFigures | None = None  # None where the tokens show none. A fleet's batches are those of one replica.
    fleet: Fleet | None = None  # None for one server
    speculation: SpeculationFigures | None = None
    gpu: GpuFigures | None = None
    repeats: int = 1  # the figures are of all of them together, and the durations are their sums
    # Only a predicted level has these.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # by keys as in `noise`; nine in ten hold
    extrapolation: str | None = None  # how far it is from what was measured, if it is far
    cost_per_million_output_tokens: float | None = None

    @property
    def measured_s(self) -> float | None:
        """The time that its figures cover."""
        if self.duration_s is None:
            return None
        return round(self.duration_s - self.settle_s, 6)

    @property
    def preemptions(self) -> int:
        return (self.server and self.server.preemptions) or 0

    def measured(self, key: str) -> float | None:
        for signals in (self.speculation, self.gpu):
            if hasattr(signals, key):
                value: float | None = getattr(signals, key)
                return value
        return super().measured(key)

    def of_class(self, name: str | None) -> "Level":
        """The same level with the figures of one class alone. None stands for the whole mix."""
        if name is None:
            return self
        return replace(self, **asdict(self.classes[name]))


class TargetSummary(Struct, frozen=True):
    url: str
    model: str
    api: str
    simulated: bool
    server: str | None
    context_tokens: int | None
    config: SchedulerConfig = field(default_factory=SchedulerConfig)  # what the server says of its own settings
    predicted: bool = False  # the figures come from a fitted model, and none was measured
    more_urls: tuple[str, ...] = ()  # where the load went to several addresses


class Second(Struct, frozen=True):
    t: int
    output_tokens: int
    input_tokens: int
    in_flight: float  # the mean
    errors: int


class ErrorGroup(Struct, frozen=True):
    kind: str
    count: int
    message: str  # the server's latest words
    hint: str
    first_s: float
    last_s: float


class RunWarning(Struct, frozen=True):
    kind: str
    message: str


class ClientFigures(Struct, frozen=True):
    cpu: float | None  # the busiest worker's share of a core
    lag_ms_p99: float | None
    blurred_gaps: int
    blurred_ttfts: int
    send_late_ms_p99: float | None
    clock: str
    workers: int


class Summary(Figures, frozen=True, kw_only=True):
    schema: int = SCHEMA
    version: str
    started_at: str
    label: str = ""  # from --label
    profile: str
    seed: int | None
    duration_s: float | None
    target: TargetSummary
    levels: list[Level]
    classes: dict[str, Figures]
    series: list[Second]
    errors: list[ErrorGroup]
    warnings: list[RunWarning]
    client: ClientFigures
    search: SearchResult | None
    source: ResultSource | None = None  # None if phasescope measured the run
    capacity: Capacity | None = None
    prediction: Prediction | None = None
    think_time: str | None = None  # as in "3s..9s"; None if users do not pause
    think_time_s: float | None = None  # its mean; None for another tool's result
    splits: Splits | None = None  # only from `predict --split`

    def reading_order(self) -> list[int]:
        """The indexes of its levels. A search's are by load, since it jumps up and down as it closes in."""
        indexes = range(len(self.levels))
        return sorted(indexes, key=lambda index: self.levels[index].setting.load if self.search else index)
