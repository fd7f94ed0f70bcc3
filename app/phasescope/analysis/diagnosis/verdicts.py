"""A level's diagnosis, as the JSON summary has it. Fields are added, never changed."""

from typing import Literal

from msgspec import Struct, field

from phasescope.servers.config import Change
from phasescope.steps.sample import ShownCosts

StartCause = Literal["overhead", "prefill", "queue", "client", "unclear"]
StreamCause = Literal["decode", "interference", "cache_pressure", "buffering", "client", "unclear"]
WaitsFor = Literal["batch_limit", "kv_cache", "prefill", "step", "cap"]
Direction = Literal["raise", "lower", "on", "off"]
Stage = Literal["start", "stream"]

AIMS: dict[Stage, str] = {"start": "ttft_ms.p50", "stream": "tpot_ms.p50"}  # the figure that advice is to improve


class Advice(Struct, frozen=True):
    """One change to try. `flag`, `direction` and `value` are for people to read, and code acts on `change`."""

    action: str  # in words, such as "raise the batch limit"
    flag: str | None  # on the server that was detected
    direction: Direction
    value: int | float | None
    tradeoff: str
    improves: str  # the key of the figure that it aims at, such as "ttft_ms.p50"
    effect: str | None = None  # as a model of the server predicts it
    change: Change | None = None  # None if it is no setting of the server, or its value is unknown

    @property
    def setting(self) -> str:
        """What to type, or else what to do."""
        if self.flag is None:
            return self.action
        if self.value is not None:
            separator = "=" if self.flag.isupper() else " "  # an environment variable
            return f"{self.flag}{separator}{self.value}"
        if self.direction == "on":
            return self.flag
        return f"{'remove' if self.direction == 'off' else self.direction} {self.flag}"


class Verdict(Struct, frozen=True):
    cause: StartCause | StreamCause
    evidence: str
    waits_for: WaitsFor | None = None  # only for a queue


class TtftSplit(Struct, frozen=True):
    """The mean TTFT's parts."""

    overhead_ms: float
    queue_ms: float
    prefill_ms: float

    def parts_ms(self) -> dict[str, float]:
        """By start cause, in the order in which a request passes through them."""
        return {"overhead": self.overhead_ms, "queue": self.queue_ms, "prefill": self.prefill_ms}


class GapSplit(Struct, frozen=True):
    """The mean gap's parts."""

    decode_ms: float
    interference_ms: float  # other requests' prefill
    preempted_ms: float
    unexplained_ms: float


class Diagnosis(Struct, frozen=True):
    start: Verdict
    stream: Verdict
    ttft_split: TtftSplit | None = None
    slo_unreachable: bool = False  # even the idle server misses it
    gap_split: GapSplit | None = None
    limit: str | None = None  # the limit that most requests missed, if the level missed its SLO
    slow: Stage | None = None  # which verdict is behind that miss, or else where users lose most time; None if healthy
    answer: str = ""  # the limit and the cause, in a sentence or two
    advice: list[Advice] = field(default_factory=list)  # the most promising first
    ceiling: int | None = None  # the batch at which requests were held back, by a batch limit or the KV cache


class ServerTime(Struct, frozen=True):
    """Where the server's time went, in shares that add up to 1."""

    prefill: float
    decode: float
    paused: float  # all streams stalled, and no prompt explains it
    idle: float


class StepFigures(Struct, frozen=True):
    count: int
    batch_max: int
    batch_mean: float
    prefill_share: float  # of the time in which streams were decoding, the share in steps that also held prompt tokens
    decode_ms: float  # the mean step, less what prompts added
    prompt_tokens_max: int  # in one step
    server_time: ServerTime
    costs: ShownCosts | None  # fitted to the level's latest steps
