"""Another tool's result, in phasescope's terms. None is what the file does not say."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, overload

import msgspec
from msgspec import Meta, Struct

from phasescope.profile.model import MAX_RATE, MAX_USERS, Arrival, Length, Setting
from phasescope.sources.other_tools.requests import BadResult, RequestLog

T = TypeVar("T")

MAX_LEVELS = 1000

# Bounded, so that no arithmetic on them overflows.
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=10**15)]


class Statistics(Struct, frozen=True):
    """What a tool says of a latency in milliseconds, or of a length in tokens."""

    count: Count | None = None
    mean: Amount | None = None
    min: Amount | None = None
    p50: Amount | None = None
    p90: Amount | None = None
    p95: Amount | None = None
    p99: Amount | None = None
    max: Amount | None = None
    stddev: Amount | None = None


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
    ttft_ms: Statistics | None = None
    tpot_ms: Statistics | None = None
    itl_ms: Statistics | None = None  # gaps between chunks
    e2e_ms: Statistics | None = None
    input_length: Statistics | None = None
    output_length: Statistics | None = None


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


@dataclass
class ToolResult:
    tool: str
    levels: list[ToolLevel] = field(default_factory=list)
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


@overload
def checked(fields: Any, shape: type[T]) -> T: ...
@overload
def checked(fields: Any, shape: Any) -> Any: ...
def checked(fields: Any, shape: Any) -> Any:
    """Parsed JSON as a struct. A number may be in quotes."""
    try:
        return msgspec.convert(fields, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadResult(f"has a value that makes no sense ({error}). Give it as it was saved") from None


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


def first_found(fields: Any, *paths: str) -> Any:
    """The value at the first of these dotted paths that has one. Tools move their keys from version to version."""
    for path in paths:
        value = fields
        for key in path.split("."):
            if isinstance(value, list) and value:
                value = value[0]
            if not isinstance(value, dict):
                value = None
                break
            value = value.get(key)
        if isinstance(value, list):
            value = next(iter(value), None)
        if value is not None:
            return value
    return None


def text_at(fields: Any, *paths: str) -> str | None:
    value = first_found(fields, *paths)
    return value if isinstance(value, str) else None


def scaled(statistics: Statistics, factor: float) -> Statistics:
    """In another unit."""
    values = msgspec.structs.asdict(statistics)
    del values["count"]
    return Statistics(statistics.count, **{name: value and value * factor for name, value in values.items()})
