"""The catalogue of figures. The screen, the table, the HTML page, `compare` and the gate all loop over it.

A `Figure` reads its `Value` from a summary's `Figures` and from nothing else, so a level, a class and a whole run are
read alike, wherever they came from. A figure that is missing has no number and is shown as a dash, never as 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec import Struct

from phasescope.analysis.figures.summary import Figures, Spread
from phasescope.display import capitalized, milliseconds, number, percent

Unit = Literal["ms", "tok/s", "req/s", "%"]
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
    key: str  # as in the JSON of a comparison
    title: str  # stands alone, as in a sentence
    unit: Unit
    read: Callable[[Figures], Value]
    heading: tuple[str, str]  # in a table of two heading rows: the group, then the column
    phase: Phase = "whole"
    higher_is_better: bool = False
    applies: Callable[[Figures], bool] = _always  # where it does not, it would only repeat another figure
    priority: int = 0  # a table that is short of room drops the highest first
    headline: bool = False  # one of the big figures of the live view and of the HTML page
    compared: bool = False  # `compare` shows it
    gated: bool = False  # --max-regression checks it
    meaning: str = ""  # a few words beside a big figure
    short_title: str = ""  # of a rate's column on the screen, with its unit

    @property
    def label(self) -> str:
        """The title, as it starts a line."""
        return capitalized(self.title)

    @property
    def is_optional(self) -> bool:
        """Only some runs have it."""
        return self.applies is not _always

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


def _value(figures: Figures, key: str, measured: float | None, counts_tokens: bool = False) -> Value:
    thin = key in figures.thin
    estimated = counts_tokens and figures.tokens.counted_by == "estimate"
    repeats = tuple(figures.by_repeat.get(key, ()))
    bound = figures.lower_bounds.get(key)
    if bound is not None:
        return Value(bound.value, True, thin, estimated, bound.interval, repeats)
    if measured is None:
        return Value()
    return Value(measured, False, thin, estimated and measured > 0, figures.noise.get(key), repeats)


@dataclass(frozen=True)
class Latency:
    """A spread of times in the summary. Each of its statistics is a figure."""

    field: str  # of Figures
    title: str
    phase: Phase
    applies: Callable[[Figures], bool] = _always
    open_loop_field: str | None = None  # read in its place in an open loop
    counts_tokens: bool = False
    meaning: str = ""

    def field_in(self, figures: Figures) -> str:
        if figures.open_loop and self.open_loop_field:
            return self.open_loop_field
        return self.field

    def spread(self, figures: Figures) -> Spread | None:
        """The measured samples alone."""
        spread: Spread | None = getattr(figures, self.field_in(figures))
        return spread

    def read(self, figures: Figures, statistic: str) -> Value:
        spread = self.spread(figures)
        measured = getattr(spread, statistic) if spread else None
        return _value(figures, f"{self.field_in(figures)}.{statistic}", measured, self.counts_tokens)

    def figure(
        self, statistic: str, priority: int = 0, *, headline: bool = False, compared: bool = False, gated: bool = False
    ) -> Figure:
        return Figure(
            key=f"{self.field}.{statistic}",
            title=f"{self.title} {statistic}",
            unit="ms",
            read=partial(self.read, statistic=statistic),
            heading=(f"{self.title} ms", statistic),
            phase=self.phase,
            applies=self.applies,
            priority=priority,
            headline=headline,
            compared=compared,
            gated=gated,
            meaning=self.meaning,
        )


def _rate(key: str, *, counts_tokens: bool = True) -> Callable[[Figures], Value]:
    return lambda figures: _value(figures, key, getattr(figures.throughput, key), counts_tokens)


def _of_slo(key: str) -> Callable[[Figures], Value]:
    return lambda figures: _value(figures, key, getattr(figures.slo, key) if figures.slo else None)


def _has_slo(figures: Figures) -> bool:
    return figures.slo is not None


def _has_cache_hits(figures: Figures) -> bool:
    return figures.ttft_hit_ms is not None


# In an open loop the wait for a cap or a connection counts, or a slower server would show the same TTFT.
TTFT = Latency("ttft_ms", "TTFT", "prefill", open_loop_field="scheduled_ttft_ms", meaning="to the first token")
FIRST_ANSWER = Latency(
    "first_answer_ms", "first answer", "prefill", lambda figures: figures.has_reasoning, meaning="after reasoning"
)
TTFT_ON_A_HIT = Latency("ttft_hit_ms", "TTFT, cache hit", "prefill", _has_cache_hits)
TTFT_ON_A_MISS = Latency("ttft_miss_ms", "TTFT, cache miss", "prefill", _has_cache_hits)
ITL = Latency("itl_ms", "ITL", "decode", meaning="between tokens")
TPOT = Latency("tpot_ms", "TPOT", "decode", counts_tokens=True, meaning="mean of an answer")
END_TO_END = Latency("e2e_ms", "E2E", "whole", meaning="to the last token")

# The details of a level show every statistic of these.
LATENCIES = (
    TTFT,
    Latency("ttft_ms", "TTFT once sent", "prefill", lambda figures: figures.open_loop),
    FIRST_ANSWER,
    TTFT_ON_A_HIT,
    TTFT_ON_A_MISS,
    Latency("unanswered_ms", "unanswered", "prefill"),
    ITL,
    TPOT,
    END_TO_END,
    Latency("connect_ms", "connect", "whole"),
)

INPUT_THROUGHPUT = Figure(
    key="input_tok_s",
    title="input",
    unit="tok/s",
    read=_rate("input_tok_s"),
    heading=("input", "tok/s"),
    short_title="input tok/s",
    phase="prefill",
    higher_is_better=True,
    priority=7,
)
THROUGHPUT = Figure(
    key="output_tok_s",
    title="throughput",
    unit="tok/s",
    read=_rate("output_tok_s"),
    heading=("output tok/s", "total"),
    short_title="tok/s",
    meaning="output of all streams",
    higher_is_better=True,
    headline=True,
    compared=True,
    gated=True,
)
USER_SPEED = Figure(
    key="per_user_tok_s",
    title="per-user speed",
    unit="tok/s",
    read=_rate("per_user_tok_s"),
    heading=("output tok/s", "user"),
    short_title="per user",
    meaning="of one stream",
    phase="decode",
    higher_is_better=True,
    priority=1,
    headline=True,
    compared=True,
)
REQUEST_RATE = Figure(
    key="requests_s",
    title="request rate",
    unit="req/s",
    read=_rate("requests_s", counts_tokens=False),
    heading=("req/s", "done"),
    short_title="req/s",
    higher_is_better=True,
    priority=6,
)
GOODPUT = Figure(
    key="goodput_requests_s",
    title="goodput",
    unit="req/s",
    read=_of_slo("goodput_requests_s"),
    heading=("req/s", "good"),
    short_title="good req/s",
    higher_is_better=True,
    applies=_has_slo,
    priority=7,
    compared=True,
    gated=True,
)
# Tables show this one last, beside whether it is enough.
ATTAINMENT = Figure(
    key="attainment",
    title="SLO attainment",
    unit="%",
    read=_of_slo("attainment"),
    heading=("SLO", "met"),
    higher_is_better=True,
    applies=_has_slo,
    compared=True,
    gated=True,
)
TTFT_P50 = TTFT.figure("p50", 2, headline=True, compared=True, gated=True)
TTFT_P95 = TTFT.figure("p95", 0, compared=True, gated=True)
ITL_P50 = ITL.figure("p50", 3)
ITL_P99 = ITL.figure("p99", 1, headline=True, compared=True)
TPOT_P50 = TPOT.figure("p50", 3, compared=True, gated=True)

# Every table has these as its columns, in this order.
FIGURES = (
    INPUT_THROUGHPUT,
    THROUGHPUT,
    USER_SPEED,
    TTFT_P50,
    TTFT_P95,
    TTFT.figure("p99", 5),
    FIRST_ANSWER.figure("p50", 1, headline=True, compared=True, gated=True),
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
)
FIGURES_BY_KEY = {figure.key: figure for figure in (*FIGURES, ATTAINMENT)}
GATED = tuple(figure for figure in FIGURES_BY_KEY.values() if figure.gated)
OF_THE_SLO = (GOODPUT, ATTAINMENT)  # comparable only under the same limits


def figures_for(rows: Sequence[Figures]) -> list[Figure]:
    """The figures that a table of these rows should have. With no row, the essential ones."""
    if not rows:
        return [figure for figure in FIGURES if not figure.is_optional and figure.priority <= ESSENTIAL]
    return [figure for figure in FIGURES if any(map(figure.applies, rows))]
