"""Another tool's result, in phasescope's terms. None is what the file does not say."""

from dataclasses import dataclass, field

from phasescope.analysis.figures.summary import Spread
from phasescope.profile.model import MAX_RATE, MAX_USERS, Arrival, Length, RequestClass, Setting, Stage
from phasescope.sources.other_tools.request_log import BadResult, RequestLog

MAX_LEVELS = 1000


@dataclass
class StatedFigures:
    """The figures that the tool itself worked out for one level."""

    ok: int | None = None
    failed: int | None = None
    cancelled: int | None = None
    input_tokens: int | None = None  # in all
    output_tokens: int | None = None
    input_tok_s: float | None = None
    output_tok_s: float | None = None
    requests_s: float | None = None
    ttft_ms: Spread | None = None
    tpot_ms: Spread | None = None
    itl_ms: Spread | None = None  # gaps between chunks
    e2e_ms: Spread | None = None
    input_length: Spread | None = None
    output_length: Spread | None = None


@dataclass
class ToolLevel:
    """One load, held for a while."""

    setting: Setting
    stated: StatedFigures
    duration_s: float | None = None
    arrival: Arrival = "poisson"
    burstiness: float = 1
    asked_lengths: tuple[Length, Length] | None = None  # of prompts and answers, if the file names distributions
    requests: RequestLog | None = None  # if the file has every token's time
    class_index: int = 0

    def __post_init__(self) -> None:
        """A rate that the file lacks follows from its total."""
        stated = self.stated
        stated.input_tok_s = stated.input_tok_s or divided(stated.input_tokens, self.duration_s)
        stated.output_tok_s = stated.output_tok_s or divided(stated.output_tokens, self.duration_s)
        stated.requests_s = stated.requests_s or divided(stated.ok, self.duration_s)

    @property
    def stage(self) -> Stage:
        if self.requests:
            return Stage(self.setting, requests=len(self.requests))
        return Stage(self.setting, self.duration_s)


@dataclass
class ToolResult:
    tool: str
    levels: list[ToolLevel] = field(default_factory=list)
    classes: tuple[RequestClass, ...] = ()
    version: str | None = None
    model: str | None = None
    url: str | None = None
    api: str | None = None
    server: str | None = None
    started_at: str = ""
    more_detail: str = ""  # how to get every token's time from this tool, as a sentence
    warnings: dict[str, str] = field(default_factory=dict)  # by kind
    token_time_warnings: dict[str, str] = field(default_factory=dict)  # true only of figures made from token times

    def add(self, level: ToolLevel) -> None:
        if len(self.levels) == MAX_LEVELS:
            raise BadResult(f"has over the limit of {MAX_LEVELS:,} levels. Split it")
        self.levels.append(level)

    def extend(self, later: "ToolResult") -> None:
        """Adds a run that follows this one in the same file."""
        if later.tool != self.tool:
            raise BadResult(f"has results of both {self.tool} and {later.tool}. Give each in a file of its own")
        for level in later.levels:
            self.add(level)
        self.warnings |= later.warnings
        self.token_time_warnings |= later.token_time_warnings
        if later.model != self.model:
            self.warnings["several_models"] = (
                f"The runs in this file are of different models, among them {self.model} and {later.model}. "
                "Their levels do not form one curve."
            )

    @property
    def has_token_times(self) -> bool:
        return all(level.requests for level in self.levels)

    @property
    def aligned(self) -> bool:
        return all(level.requests and level.requests.aligned for level in self.levels)


def load_of(concurrency: int | None, rate: float | None) -> Setting:
    """With a rate, the concurrency is a cap."""
    if not concurrency and not rate:
        raise BadResult("names neither a concurrency nor a rate for its load")
    if (concurrency or 0) > MAX_USERS or (rate or 0) > MAX_RATE:
        raise BadResult(f"has a load over the limit of {MAX_USERS:,} users or {MAX_RATE:,} requests a second")
    return Setting(concurrency or None, rate or None)


def divided(total: float | None, by: float | None) -> float | None:
    if total is None or not by:
        return None
    return total / by
