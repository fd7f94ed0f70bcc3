"""The resolved profile. Recordings store these structs, so a field may be added but never renamed.

A new field's default is UNSET, which is not stored: a tune journal finds its experiment by a digest of the profile.
"""

from collections.abc import Mapping
from typing import Any, Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

MAX_USERS = 100_000
MAX_RATE = 100_000
MAX_TOKENS = 10_000_000
MAX_REPEATS = 100
MAX_ADDRESSES = 256
MAX_PROFILE_BYTES = 2**20

# Each is a module of phasescope.wire.
API_NAMES = ("chat", "completions", "responses", "anthropic", "ollama")
# The parameters of a URL that are known not to be secrets.
PUBLIC_PARAMETERS = ("api-version", "api_version", "version", "beta", "alt", "model", "region", "deployment")

Arrival = Literal["poisson", "constant", "gamma"]
TimeUnit = Literal["s", "ms", "us"]
Routing = Literal["round_robin", "random", "least_loaded", "cache_aware"]
SwitchValues = dict[str, bool | int | str]


Amount = TypeVar("Amount", int, float)


class Uniform(Struct, Generic[Amount], frozen=True, tag="uniform"):
    min: Amount
    max: Amount


class LogNormal(Struct, Generic[Amount], frozen=True, tag="lognormal"):
    median: Amount
    p99: Amount


class Normal(Struct, frozen=True, tag="normal"):
    mean: float
    stddev: float


Length = int | Uniform[int] | LogNormal[int] | Normal
Pause = float | Uniform[float] | LogNormal[float] | Normal  # in seconds


class Slo(Struct, frozen=True, omit_defaults=True):
    """Limits for each request, and the share of requests that must meet them all."""

    ttft_ms: float | None = None
    tpot_ms: float | None = None
    e2e_ms: float | None = None
    itl_ms: float | None = None  # the request's own p95 gap
    stall_ms: float | None = None  # its longest gap
    attainment: float = 0.95
    first_answer_ms: float | None = None  # to its first output that is not reasoning
    errors: float | None = None  # the share of requests that may fail

    @property
    def is_set(self) -> bool:
        return bool(self.limits()) or self.errors is not None

    def limits(self) -> dict[str, float]:
        """The limits on latency that are set, in milliseconds, by the names that users type."""
        limits = {name: getattr(self, f"{name}_ms") for name in LIMIT_NAMES}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def overlaid(self, other: "Slo") -> "Slo":
        """These limits, with those that `other` sets in their place."""
        errors = self.errors if other.errors is None else other.errors
        return replace(self, **{f"{name}_ms": limit for name, limit in other.limits().items()}, errors=errors)


LIMIT_NAMES = ("ttft", "first_answer", "tpot", "e2e", "itl", "stall")
SLO_NAMES = (*LIMIT_NAMES, "errors")


class RequestClass(Struct, frozen=True):
    """One kind of request in the mix."""

    name: str = "default"
    weight: float = 1
    # Varied by default, since equal requests run in step and hide stalls.
    input_tokens: Length = Uniform(64, 256)
    output_tokens: Length = Uniform(32, 128)
    slo: Slo = Slo()  # laid over the profile's limits
    prefix_tokens: int = 0  # shared, and counted inside input_tokens
    prefix_pool: int = 1  # how many different prefixes there are
    turns: Length = 1
    turn_tokens: Length | None = None  # each later user message; by default input_tokens less the prefix
    think_time_s: Pause = 0
    hang_up: float = 0  # the share of requests whose user leaves mid-answer
    dataset: str | None = None  # an absolute path
    dataset_column: str | None = None
    images: int = 0  # generated, in each user message
    image_size: tuple[int, int] = (512, 512)  # width and height in pixels
    given_defaults: tuple[str, ...] | UnsetType = UNSET  # see `is_given`
    # Laid over the target's.
    model: str | UnsetType = UNSET
    headers: dict[str, str] | UnsetType = UNSET  # their values are secrets
    extra_body: dict[str, Any] | UnsetType = UNSET


class Setting(Struct, frozen=True, omit_defaults=True):
    """Everything that the user can change during a run. One level has one setting."""

    concurrency: int | None = None  # users; beside a rate or a speed, a cap
    rate: float | None = None  # requests a second
    speed: float | None = None  # of a trace
    input_scale: float = 1
    output_scale: float = 1
    mix: dict[str, float] = field(default_factory=dict)  # weights by class name, in place of the classes' own
    simulator: SwitchValues = field(default_factory=dict)
    slo: Slo | None = None  # in place of the profile's
    paused: bool = False
    captured: bool = False  # an application sent the load, and phasescope only watched

    @property
    def open_loop(self) -> bool:
        return self.rate is not None or self.speed is not None

    @property
    def cap(self) -> int | None:
        return self.concurrency if self.open_loop else None

    @property
    def load(self) -> float:
        """The number on the dial."""
        return self.speed or self.rate or self.concurrency or 0

    def at_load(self, load: float) -> "Setting":
        if self.speed is not None:
            return replace(self, speed=load)
        if self.rate is not None:
            return replace(self, rate=load)
        return replace(self, concurrency=int(load))

    def label(self) -> str:
        if self.paused:
            return "paused"
        if self.captured:
            return "live traffic"
        if not self.open_loop:
            return f"{self.concurrency:,} user{'' if self.concurrency == 1 else 's'}"
        load = f"{self.load:g}× speed" if self.rate is None else f"{self.rate:g} req/s"
        if self.concurrency is None:
            return load
        return f"{load} (cap {self.concurrency:,})"


class LongPrompt(Struct, frozen=True):
    """One extra request, dropped into the running load."""

    after_s: float  # from the start of its stage
    input_tokens: int


class Stage(Struct, frozen=True, omit_defaults=True):
    """A setting, held until the first of its bounds; with neither, until the user or the trace ends it."""

    setting: Setting
    duration_s: float | None = None
    requests: int | None = None
    long_prompts: tuple[LongPrompt, ...] = ()

    @property
    def bounded(self) -> bool:
        return self.duration_s is not None or self.requests is not None


class Target(Struct, frozen=True, omit_defaults=True):
    url: str | None = None
    model: str | None = None
    api: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    extra_body: dict[str, Any] = field(default_factory=dict)
    ca_cert: str | None = None  # an absolute path
    insecure: bool = False
    more_urls: tuple[str, ...] | UnsetType = UNSET  # of further replicas; in a file, `url` is then a list
    replica_header: str | UnsetType = UNSET
    session_header: str | UnsetType = UNSET

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url, *(self.more_urls or ())) if self.url else ()

    def at(self, *urls: str) -> "Target":
        return replace(self, url=next(iter(urls), None), more_urls=urls[1:] or UNSET)


class TraceUser(Struct, frozen=True):
    """What a user does who plays a trace's sessions, as found from its rows."""

    request_s: float  # how long a request took, on average
    pause_s: float  # the mean, after an answer
    recorded_users: float  # so many of them send as much as the trace did
    long_pause_s: float = 0  # within a session. All but a few requests follow a shorter one.

    @property
    def shortest_level_s(self) -> float:
        """The first half of it is too early for a history to have been evicted during a long pause."""
        return 2 * self.long_pause_s


class Profile(Struct, frozen=True):
    name: str = ""  # the bundled name or the file's stem; not a key of the file
    description: str = ""
    target: Target = field(default_factory=Target)
    slo: Slo = Slo()
    classes: tuple[RequestClass, ...] = (RequestClass(),)
    stages: tuple[Stage, ...] = ()
    arrival: Arrival = "poisson"
    burstiness: float = 1  # the gamma distribution's shape: below 1 is burstier than Poisson
    warmup_s: float = 0
    ramp_s: float | None = None
    stall_timeout_s: float = 300
    seed: int | None = None
    trace: str | None = None  # an absolute path
    trace_time_unit: TimeUnit | None = None  # by default the format's own
    trace_block_tokens: int | None = None  # what one hash id stands for; by default found from the rows
    repeat: int = 1  # how many times the stages, or the search, are run
    encoding: str | UnsetType = UNSET  # of the datasets and the trace; by default detected
    given_defaults: tuple[str, ...] | UnsetType = UNSET  # see `is_given`
    trace_user: TraceUser | UnsetType = UNSET  # found before a run; not a key of the file

    @property
    def heaviest_class(self) -> RequestClass:
        return max(self.classes, key=lambda kind: kind.weight)

    @property
    def is_capture(self) -> bool:
        return any(stage.setting.captured for stage in self.stages)

    def plays_as_users(self, setting: Setting) -> bool:
        """Whether users play the trace's sessions in a closed loop."""
        return bool(self.trace) and not setting.open_loop


Table = TypeVar("Table", Profile, RequestClass)

# Their defaults give way to something else, such as a dataset's own lengths, unless the user wrote them.
_YIELDING_FIELDS = ("input_tokens", "output_tokens", "think_time_s", "warmup_s")


def is_given(table: Table, name: str) -> bool:
    """Whether a flag or a profile set this field, even to the value that is its default."""
    return not _has_default(table, name) or name in (table.given_defaults or ())


def with_given(table: Table, fields: Mapping[str, Any]) -> Table:
    """With the values that the user wrote in place of its own."""
    given = [name for name in _YIELDING_FIELDS if name in fields or name in (table.given_defaults or ())]
    table = replace(table, **fields)
    given_defaults = tuple(name for name in given if _has_default(table, name))
    return replace(table, given_defaults=given_defaults or UNSET)


def _has_default(table: Table, name: str) -> bool:
    return bool(getattr(table, name) == getattr(type(table)(), name))
