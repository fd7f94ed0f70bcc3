"""The catalogue of figures. The screen, the table, the HTML page, `compare` and the gate all loop over it.

A `Figure` reads its `Value` from a summary's `Figures` and from nothing else, so a level, a class and a whole run are
read alike, wherever they came from. A figure that is missing has no number and is shown as a dash, never as 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from msgspec import Struct

from phasescope.analysis.figures.summary import Figures, Spread
from phasescope.display import capitalized, milliseconds, number, percent

Unit = Literal["ms", "tok/s", "req/s", "%", "tokens", "W", "tok/J"]
Phase = Literal["whole", "prefill", "decode"]  # the part of the server's work that a figure tells of; sets its colour

AT_LEAST = "≥"
ESTIMATED = "~"
THIN = "?"
UNSETTLED = "*"  # of a level, not of one figure
MARK_MEANINGS = {
    UNSETTLED: "had not settled",
    THIN: "too few samples",
    ESTIMATED: "tokens estimated",
    AT_LEAST: "some requests were still waiting",
}

ESSENTIAL = 3  # figures up to this priority are in the table even at 80 columns


class Value(Struct, frozen=True):
    number: float | None = None
    lower_bound: bool = False  # requests that are still waiting could raise it
    thin: bool = False  # it has too few samples
    estimated: bool = False  # it rests on token counts that the server did not give
    interval: tuple[float, float] | None = None  # its 95% confidence interval
    repeats: tuple[float, ...] = ()  # with --repeat, its number in each

    @property
    def prefix(self) -> str:
        return AT_LEAST * self.lower_bound + ESTIMATED * self.estimated

    @property
    def suffix(self) -> str:
        return THIN * self.thin


def _always(_: Figures) -> bool:
    return True


@dataclass(frozen=True)
class Figure:
    """A rate, a share, or a latency. A latency has no value itself: `figure` gives each of its statistics."""

    field: str  # a key of `Figures.measured`; a latency's is a field of Figures
    title: str  # stands alone, as in a sentence
    unit: Unit
    phase: Phase = "whole"
    heading: tuple[str, str] = ("", "")  # in a table of two heading rows: the group, then the column
    statistic: str = ""  # of a latency
    open_loop_field: str | None = None  # read in place of `field` in an open loop
    applies: Callable[[Figures], bool] = _always  # where it does not, it would only repeat another figure
    priority: int = 0  # a table that is short of room drops the highest first
    headline: bool = False  # one of the big figures of the live view and of the HTML page
    compared: bool = False  # `compare` shows it
    gated: bool = False  # `compare` shows it, and --max-regression checks it
    meaning: str = ""  # a few words beside a big figure
    short_title: str = ""  # of a rate's column on the screen, with its unit

    def figure(self, statistic: str, priority: int = 0, **uses: Any) -> "Figure":
        heading = (f"{self.title} ms", statistic)
        title = f"{self.title} {statistic}"
        return replace(self, statistic=statistic, title=title, heading=heading, priority=priority, **uses)

    @property
    def key(self) -> str:
        """As in the JSON of a comparison."""
        return f"{self.field}.{self.statistic}".rstrip(".")

    @property
    def label(self) -> str:
        """The title, as it starts a line."""
        return capitalized(self.title)

    @property
    def higher_is_better(self) -> bool:
        return self.unit not in ("ms", "W")

    @property
    def is_optional(self) -> bool:
        """Only some runs have it."""
        return self.applies is not _always

    def field_in(self, figures: Figures) -> str:
        if figures.open_loop and self.open_loop_field:
            return self.open_loop_field
        return self.field

    def spread(self, figures: Figures) -> Spread:
        """A latency's measured samples alone."""
        return getattr(figures, self.field_in(figures)) or Spread()

    def read(self, figures: Figures, statistic: str = "") -> Value:
        key = f"{self.field_in(figures)}.{statistic or self.statistic}".rstrip(".")
        thin = key in figures.thin
        counts_tokens = self.unit in ("tok/s", "tok/J") or self.field == TPOT.field
        estimated = counts_tokens and figures.tokens.counted_by == "estimate"
        repeats = tuple(figures.by_repeat.get(key, ()))
        bound = figures.lower_bounds.get(key)
        if bound is not None:
            return Value(bound.value, True, thin, estimated, bound.interval, repeats)
        measured = figures.measured(key)
        if measured is None:
            return Value()
        return Value(measured, False, thin, estimated and measured > 0, figures.noise.get(key), repeats)

    def text(self, value: Value) -> str:
        """With its unit and its marks, as in "≥30.0 s?"."""
        if self.unit == "ms":
            amount = milliseconds(value.number)
        elif self.unit == "%" or value.number is None:
            amount = percent(value.number)
        else:
            amount = f"{number(value.number)} {self.unit}"
        return value.prefix + amount + value.suffix

    def bare_text(self, value: Value) -> str:
        """For under a heading that has the unit. The caller places the suffix."""
        if self.unit == "%":
            return percent(value.number)
        return value.prefix + number(value.number)

    def text_of(self, figures: Figures) -> str:
        return self.text(self.read(figures))


def _has_slo(figures: Figures) -> bool:
    return figures.slo is not None


def _has_cache_hits(figures: Figures) -> bool:
    return figures.ttft_hit_ms is not None


def _has_reasoning(figures: Figures) -> bool:
    return figures.has_reasoning


# In an open loop the wait for a cap or a connection counts, or a slower server would show the same TTFT.
TTFT = Figure("ttft_ms", "TTFT", "ms", "prefill", open_loop_field="scheduled_ttft_ms", meaning="to the first token")
FIRST_ANSWER = Figure(
    "first_answer_ms", "first answer", "ms", "prefill", applies=_has_reasoning, meaning="after reasoning"
)
TTFT_ON_A_HIT = Figure("ttft_hit_ms", "TTFT, cache hit", "ms", "prefill", applies=_has_cache_hits)
TTFT_ON_A_MISS = Figure("ttft_miss_ms", "TTFT, cache miss", "ms", "prefill", applies=_has_cache_hits)
ITL = Figure("itl_ms", "ITL", "ms", "decode", meaning="between tokens")
TPOT = Figure("tpot_ms", "TPOT", "ms", "decode", meaning="mean of an answer")
END_TO_END = Figure("e2e_ms", "E2E", "ms", meaning="to the last token")

# The details of a level show every statistic of these.
LATENCIES = (
    TTFT,
    Figure("ttft_ms", "TTFT once sent", "ms", "prefill", applies=lambda figures: figures.open_loop),
    FIRST_ANSWER,
    TTFT_ON_A_HIT,
    TTFT_ON_A_MISS,
    Figure("unanswered_ms", "unanswered", "ms", "prefill"),
    ITL,
    TPOT,
    END_TO_END,
    Figure("connect_ms", "connect", "ms"),
)

INPUT_THROUGHPUT = Figure(
    "input_tok_s", "input", "tok/s", "prefill", ("input", "tok/s"), short_title="input tok/s", priority=7
)
THROUGHPUT = Figure(
    "output_tok_s",
    "throughput",
    "tok/s",
    heading=("output tok/s", "total"),
    short_title="tok/s",
    meaning="output of all streams",
    headline=True,
    gated=True,
)
USER_SPEED = Figure(
    "per_user_tok_s",
    "per-user speed",
    "tok/s",
    "decode",
    heading=("output tok/s", "user"),
    short_title="per user",
    meaning="of one stream",
    priority=1,
    headline=True,
    compared=True,
)
REQUEST_RATE = Figure("requests_s", "request rate", "req/s", heading=("req/s", "done"), short_title="req/s", priority=6)
GOODPUT = Figure(
    "goodput_requests_s",
    "goodput",
    "req/s",
    heading=("req/s", "good"),
    short_title="good req/s",
    applies=_has_slo,
    priority=7,
    gated=True,
)


def _signal(field: str, title: str, unit: Unit, **uses: Any) -> Figure:
    """A figure from the metrics of the server or of its GPUs."""
    return Figure(field, title, unit, applies=lambda figures: figures.measured(field) is not None, **uses)


ACCEPTANCE_LENGTH = _signal(
    "acceptance_length",
    "acceptance length",
    "tokens",
    heading=("accepted", "length"),
    short_title="accepted",
    priority=4,
)
POWER = _signal("watts", "GPU power", "W", heading=("GPUs", "W"), short_title="W", priority=5)
EFFICIENCY = _signal(
    "tokens_per_joule", "efficiency", "tok/J", heading=("GPUs", "tok/J"), short_title="tok/J", priority=4, compared=True
)
# Tables show this one last, beside whether it is enough.
ATTAINMENT = Figure("attainment", "SLO attainment", "%", heading=("SLO", "met"), applies=_has_slo, gated=True)
TTFT_P50 = TTFT.figure("p50", 2, headline=True, gated=True)
TTFT_P95 = TTFT.figure("p95", 0, gated=True)
ITL_P50 = ITL.figure("p50", 3)
ITL_P99 = ITL.figure("p99", 1, headline=True, compared=True)
TPOT_P50 = TPOT.figure("p50", 3, gated=True)

# Every table has these as its columns, in this order. One more line here adds a figure everywhere.
FIGURES = (
    INPUT_THROUGHPUT,
    THROUGHPUT,
    USER_SPEED,
    TTFT_P50,
    TTFT_P95,
    TTFT.figure("p99", 5),
    FIRST_ANSWER.figure("p50", 1, headline=True, gated=True),
    FIRST_ANSWER.figure("p95", 5),
    ITL_P50,
    ITL.figure("p95", 8),
    ITL_P99,
    TPOT_P50,
    TPOT.figure("p95", 8),
    END_TO_END.figure("p50", 9),
    END_TO_END.figure("p95", 9),
    REQUEST_RATE,
    GOODPUT,
    ACCEPTANCE_LENGTH,
    POWER,
    EFFICIENCY,
)
FIGURES_BY_KEY = {figure.key: figure for figure in (*FIGURES, ATTAINMENT)}
GATED = tuple(figure for figure in FIGURES_BY_KEY.values() if figure.gated)
COMPARED = tuple(figure for figure in FIGURES_BY_KEY.values() if figure.gated or figure.compared)
MEANS = (TTFT.figure("mean"), TPOT.figure("mean"))  # all that some tables of levels have
OF_THE_SLO = (GOODPUT, ATTAINMENT)  # comparable only under the same limits


def figures_for(rows: Sequence[Figures]) -> list[Figure]:
    """The figures that a table of these rows should have. With no row, the essential ones."""
    if not rows:
        return [figure for figure in FIGURES if not figure.is_optional and figure.priority <= ESSENTIAL]
    return [figure for figure in FIGURES if any(map(figure.applies, rows))]
