"""One level in full: its verdicts with their remedies, then every figure, by class too."""

from phasescope.analysis.figures.summary import Diagnosis, Figures, Level, Spread, Verdict
from phasescope.analysis.live.snapshot import Panels
from phasescope.display import DASH, clock, milliseconds, number, percent, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.table import Column, table
from phasescope.tui.draw.text import Line, Span, side_by_side, wrapped
from phasescope.tui.panels.verdicts import split_lines, start_title, stream_title
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment, heading, remedies, spread_text

TWO_COLUMNS_FROM = 140
_SPREADS = (
    ("TTFT", "ttft_ms", "prefill"),
    ("scheduled TTFT", "scheduled_ttft_ms", "prefill"),
    ("first answer", "first_answer_ms", "prefill"),
    ("TTFT, cache hit", "ttft_hit_ms", "prefill"),
    ("TTFT, cache miss", "ttft_miss_ms", "prefill"),
    ("unanswered", "unanswered_ms", "prefill"),
    ("ITL", "itl_ms", "decode"),
    ("TPOT", "tpot_ms", "decode"),
    ("end to end", "e2e_ms", "text"),
    ("connect", "connect_ms", "text"),
)


def draw(canvas: Canvas, scene: Scene) -> None:
    level = scene.snapshot.levels[scene.selected]
    panels = scene.snapshot.level_panels[scene.selected]
    two_columns = canvas.width >= TWO_COLUMNS_FROM
    width = (canvas.width - 8) // 2 if two_columns else canvas.width - 4
    why = _why(level.diagnosis, width)
    facts = [*_spreads(panels, width), [], *_totals(level, panels.figures, width)]
    if len(level.classes) > 1:
        facts += [[], *_classes(level.classes, width)]
    when = f"from {clock(level.start_s)} for {number(level.duration_s)} s, {number(level.settle_s)} s of it settling"
    canvas.document(
        side_by_side(why, facts, width + 4) if two_columns else [*why, [], *facts],
        *heading(f"#{scene.selected + 1} {plain(level.label)}", "strong", when),
    )


def _classes(classes: dict[str, Figures], width: int) -> list[Line]:
    figures = classes.values()

    def delay(title: str, name: str, which: str, rank: int, ink: str) -> Column:
        return Column(title, [spread_text(getattr(each, name), which) for each in figures], rank, ink)

    columns = [
        Column("class", [[Span(plain(name, 16), "strong")] for name in classes], left=True),
        Column("sent", [[Span(f"{each.requests.sent:,}")] for each in figures], 3),
        Column("tok/s", [[Span(number(each.throughput.output_tok_s))] for each in figures], 2, "accent"),
        delay("TTFT p50", "ttft_ms", "p50", 2, "prefill"),
        delay("TTFT p95", "ttft_ms", "p95", 1, "prefill"),
        delay("ITL p50", "itl_ms", "p50", 4, "decode"),
        delay("ITL p99", "itl_ms", "p99", 1, "decode"),
        Column("SLO", [attainment(each.slo) for each in figures], 1),
    ]
    return table(columns, width)


def _why(diagnosis: Diagnosis, width: int) -> list[Line]:
    def explained(verdict: Verdict) -> list[Line]:
        evidence = wrapped([Span(plain(verdict.evidence, 800))], width)
        return evidence + [line for paragraph in remedies(verdict, width) for line in paragraph]

    start = [start_title(diagnosis), *split_lines(diagnosis, width), *explained(diagnosis.start)]
    return [*start, [], stream_title(diagnosis), *explained(diagnosis.stream)]


def _spreads(panels: Panels, width: int) -> list[Line]:
    # These would only repeat TTFT.
    repeats = {"scheduled_ttft_ms": not panels.scheduled, "ttft_miss_ms": panels.figures.ttft_hit_ms is None}
    rows: list[tuple[Span, str, Spread]] = [
        (Span(title, ink), name, spread)
        for title, name, ink in _SPREADS
        if (spread := getattr(panels.figures, name)) and not repeats.get(name)
    ]

    def figure(name: str, spread: Spread, which: str) -> Line:
        return [Span(milliseconds(getattr(spread, which)), "faint" if f"{name}.{which}" in panels.thin else "text")]

    ranks = {"mean": 3, "min": 5, "p50": 0, "p90": 4, "p95": 1, "p99": 1, "max": 2}
    columns = [
        Column("", [[title] for title, _, _ in rows], left=True),
        Column("count", [[Span(f"{spread.count:,}", "muted")] for _, _, spread in rows], 2),
        *(Column(which, [figure(name, each, which) for _, name, each in rows], rank) for which, rank in ranks.items()),
    ]
    return table(columns, width)


def _totals(level: Level, figures: Figures, width: int) -> list[Line]:
    requests, tokens, pace, slo = figures.requests, figures.tokens, figures.throughput, figures.slo
    cached = "" if tokens.cached_share is None else f" ({percent(tokens.cached_share)} cached)"
    facts = {
        "Requests": f"{requests.sent:,} sent, {requests.ok:,} ok, {requests.failed:,} failed, "
        f"{requests.cancelled:,} cancelled; {number(pace.requests_s)} a second",
        "Tokens": f"{tokens.input:,} in{cached}, {tokens.output:,} out, counted by {tokens.counted_by}",
        "tok/s": f"{number(pace.input_tok_s)} in, {number(pace.output_tok_s)} out, "
        f"{number(pace.per_user_tok_s)} for each user",
    }
    if slo:
        facts["SLO"] = (
            f"{percent(slo.attainment)} of {slo.judged:,} good, aim {percent(slo.target)}; "
            f"goodput {number(slo.goodput_requests_s)} a second"
        )
        if misses := ", ".join(f"{name} {count:,}" for name, count in slo.misses.items() if count):
            facts["Misses"] = misses
    if server := level.server:
        facts["Server"] = (
            f"{number(server.running)} running, {number(server.waiting)} waiting, KV cache "
            f"{percent(server.kv_usage)}, preemptions {DASH if server.preemptions is None else server.preemptions}"
        )
    return [
        line
        for name, text in facts.items()
        for line in wrapped([Span(text)], width, label=[Span(f"{name:10}", "muted")])
    ]
