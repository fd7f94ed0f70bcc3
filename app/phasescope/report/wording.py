"""Sentences that the terminal and the page share."""

from collections.abc import Iterator
from datetime import datetime

from phasescope.analysis.figures import slo as slo_words
from phasescope.analysis.figures.capacity import load_text
from phasescope.analysis.figures.catalog import TTFT_ON_A_HIT, TTFT_ON_A_MISS
from phasescope.analysis.figures.summary import Figures, RunWarning, Summary
from phasescope.display import clock, counted, milliseconds, number, percent, plain
from phasescope.events import ResultSource, SearchResult
from phasescope.servers.engines import engine_named

SIMULATED = "SIMULATED"
SIMULATED_MEANING = "these figures come from a model of a server, not from a real one"
MESSAGE_LIMIT = 1000  # characters of an error or a warning
PREDICTED = "PREDICTED"
PREDICTED_MEANING = "nothing here was measured; these figures come from a model fitted to other measurements"

TERMS = {
    "prefill": "The server processes the prompt, less what it has cached, before the first token.",
    "decode": "It then generates one token a step for all running requests together (the batch).",
    "step": "One pass of the model. A step that also holds prompt tokens keeps the whole batch waiting.",
    "TTFT": "Time to first token: overhead, queue and prefill. At a rate, from when a request was due.",
    "ITL": "Inter-token latency: each gap within an answer. A stall is a gap far above the usual one.",
    "TPOT": "Time per output token: the mean gap of one answer, which hides its stalls.",
    "E2E": "End to end: from sending a request to its last token.",
    "KV cache": "Memory for the tokens of running requests. When it is full, some are preempted.",
    "trade-off": "A larger batch gives more tokens a second in total, and fewer to each user.",
    "knee": "The load past which more load adds little throughput.",
    "level": "A period with one setting. Its figures leave out the time that it took to settle.",
    "SLO": "Latency limits for each request, and the share of requests that must meet them.",
    "goodput": "The requests a second that meet the SLO.",
    "p95": "95% of the samples are at or below it.",
}


def target_text(summary: Summary) -> str:
    target = summary.target
    text = " @ ".join(plain(part, 200) for part in (target.model, target.url) if part)
    return f"{text} and {len(target.more_urls)} more" if target.more_urls else text


def later_warnings(summary: Summary) -> list[RunWarning]:
    """Without the doubts that a prediction opens with."""
    doubts = summary.prediction.doubts if summary.prediction else []
    return [warning for warning in summary.warnings if warning.message not in doubts]


def date_text(started_at: str) -> str:
    try:
        return f"{datetime.fromisoformat(started_at):%Y-%m-%d %H:%M %Z}".strip()
    except ValueError:
        return ""


def elapsed_text(seconds: float) -> str:
    return clock(seconds) if seconds >= 120 else f"{seconds:.1f} s"


def setup_phrases(summary: Summary) -> Iterator[str]:
    target = summary.target
    if target.server and not target.simulated:
        yield plain(target.server)
    if target.api:
        yield f"{plain(target.api)} API"
    if summary.profile:
        yield f"profile {plain(summary.profile, 60)}"
    if summary.duration_s is not None and not target.predicted:
        yield elapsed_text(summary.duration_s)
    if summary.think_time:
        yield think_time_phrase(summary.think_time)


def think_time_phrase(think_time: str | None) -> str:
    return f"think time: {plain(think_time)}" if think_time else ""


def source_name(source: ResultSource) -> str:
    return plain(f"{source.tool} {source.version or ''}", 60)


def source_text(summary: Summary) -> str:
    """Empty for a run that phasescope measured."""
    source = summary.source
    if source is None:
        return ""
    if source.token_times:
        return f"From {source_name(source)}. The figures are worked out from the token times in its file."
    return (
        f"From {source_name(source)}. The figures are as the file states them, and a dash is one that it lacks. "
        "It has no token times, so there are no verdicts."
    )


def lengths_text(figures: Figures) -> str:
    spreads = {"prompt": figures.input_length, "answer": figures.output_length}
    for name, statistic in (("median", "p50"), ("mean", "mean")):
        lengths = {what: getattr(spread, statistic) for what, spread in spreads.items() if spread}
        known = [f"{what} {tokens:,.0f} tokens" for what, tokens in lengths.items() if tokens is not None]
        if known and (len(known) == len(lengths) or name == "mean"):
            return f"{name} {', '.join(known)}"
    return ""


def requests_text(figures: Figures) -> str:
    requests = figures.requests
    if requests.sent is None:
        return ""
    cancelled = f", {requests.cancelled:,} cancelled" if requests.cancelled else ""
    return f"{counted(requests.sent, 'request')}: {requests.ok:,} ok, {requests.failed:,} failed{cancelled}"


def run_slo_text(summary: Summary) -> str:
    slo = summary.slo
    if slo is None:
        return ""
    text = slo_words.slo_text(slo.limits_ms, slo.target, slo.error_limit)
    for name, figures in summary.classes.items():
        if figures.slo and figures.slo.limits_ms != slo.limits_ms:
            text += f"; for {plain(name)}, {slo_words.limits_text(figures.slo.limits_ms)}"
    edited = any(level.setting.slo != summary.levels[-1].setting.slo for level in summary.levels)
    if edited:
        text += " (edited during the run: earlier levels had other limits)"
    return text


def cache_text(figures: Figures, server: str | None) -> str:
    return " ".join(_cache_sentences(figures, server))


def _cache_sentences(figures: Figures, server: str | None) -> Iterator[str]:
    """The hits, the reuse that the workload made possible, and what missing it cost or how to find out."""
    if figures.tokens.cached:
        yield f"{percent(figures.tokens.cached_share)} of prompt tokens came from the server's prefix cache."
    if figures.tokens.cached and figures.ttft_hit_ms and figures.ttft_miss_ms:
        hit = TTFT_ON_A_HIT.figure("p50").text_of(figures)
        miss = TTFT_ON_A_MISS.figure("p50").text_of(figures)
        yield f"Median TTFT was {hit} on a hit and {miss} on a miss."
    if not figures.reusable_share:
        return
    yield f"{percent(figures.reusable_share)} of prompt tokens had been sent before, so they were reusable."
    turns = figures.turns
    if all(turn.cached_share is None for turn in turns):
        yield "The server's replies give no count of cached tokens."
        if flag := engine_named(server).cache_report_flag:
            yield f"It gives one if started with {flag}."
    elif all(turn.miss_cost_ms is not None for turn in turns):
        mean_ms = sum(turn.requests * (turn.miss_cost_ms or 0) for turn in turns) / sum(turn.requests for turn in turns)
        yield f"Cache misses on them added an estimated {milliseconds(mean_ms)} to the mean TTFT."


def bundling_text(figures: Figures) -> str:
    if not figures.tokens.several_per_event:
        return ""
    return f"A streamed chunk carries {number(figures.tokens.per_event)} tokens on average, so ITL is longer than TPOT."


def search_text(search: SearchResult) -> str:
    if search.message and search.done:
        return plain(search.message)
    found = "No load that was tried met the SLO"
    if search.best is not None:
        found = f"The SLO held at {load_text(search.by, search.best)}"
        if search.first_failing is not None:
            found += f" and failed at {load_text(search.by, search.first_failing)}"
    return f"{found}." if search.done else f"{found}, but the search did not finish."
