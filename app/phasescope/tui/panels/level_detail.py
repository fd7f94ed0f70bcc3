"""One level in full: its answer and advice, then every figure, by class too."""

from phasescope.analysis.figures.catalog import (
    GOODPUT,
    INPUT_THROUGHPUT,
    LATENCIES,
    REQUEST_RATE,
    THROUGHPUT,
    USER_SPEED,
)
from phasescope.analysis.figures.slo import misses_text
from phasescope.analysis.figures.summary import Figures, Level, ServerFigures
from phasescope.analysis.sentences import cached_note, gap_parts_ms, sum_text, time_shares, verdicts_in_order
from phasescope.display import clock, counted, number, percent, percent_against, plain, target_percent
from phasescope.report.fleet import known_text
from phasescope.report.signals import acceptance_text, gpu_text
from phasescope.report.wording import requests_text
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, TextColumn, definitions, side_by_side, spaced, table, wrapped
from phasescope.tui.panels import verdicts
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment, figure_columns, figure_text

TWO_COLUMNS_FROM = 140
_STATISTIC_PRIORITIES = {"mean": 3, "min": 5, "p50": 0, "p90": 4, "p95": 1, "p99": 1, "max": 2}


def draw(canvas: Canvas, scene: Scene) -> None:
    level = scene.snapshot.levels[scene.selected]
    figures = scene.snapshot.level_views[scene.selected].figures
    two_columns = canvas.width >= TWO_COLUMNS_FROM
    width = (canvas.width - 8) // 2 if two_columns else canvas.width - 4
    why = _why(level, width)
    classes = _classes(level.classes, width) if len(level.classes) > 1 else []
    facts = spaced(_latencies(figures, width), _totals(level, figures, width, one_class=scene.one_class), classes)
    when = f"from {clock(level.start_s)} for {number(level.duration_s)} s, {number(level.settle_s)} s of it settling"
    canvas.framed(f"#{scene.selected + 1} {plain(level.label)}", "strong", when)
    canvas.document(side_by_side(why, facts, width + 4) if two_columns else spaced(why, facts))


def _classes(classes: dict[str, Figures], width: int) -> list[Line]:
    rows = list(classes.values())
    columns = [
        TextColumn("class", [[Text(plain(name, 16), "strong")] for name in classes], left=True),
        TextColumn("sent", [[Text(f"{each.requests.sent:,}")] for each in rows], 3),
        *figure_columns(rows),
        TextColumn("in SLO", [attainment(each.slo) for each in rows]),
    ]
    return table(columns, width)


def _why(level: Level, width: int) -> list[Line]:
    diagnosis = level.diagnosis
    lines = wrapped(verdicts.answer(level, width), width)
    for stage, verdict in verdicts_in_order(diagnosis):
        lines += wrapped(verdicts.evidence(diagnosis, stage, verdict), width)
    if diagnosis.advice:
        lines += [[], [Text("What to try", "accent-strong")]]
    for paragraph in verdicts.advice_paragraphs(diagnosis, width):
        lines += paragraph
    return lines


def _splits(level: Level) -> dict[str, str]:
    """The parts of the mean wait, of the mean gap and of the server's time."""
    facts = {}
    wait = level.diagnosis.ttft_split
    if wait:
        facts["Mean TTFT"] = sum_text(wait.parts_ms())
    gap = level.diagnosis.gap_split
    if gap:
        facts["Mean gap"] = sum_text(gap_parts_ms(gap))
    if level.steps:
        shares = time_shares(level.steps.server_time)
        facts["Steps"] = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        facts["Steps"] += " of the server's time"
    return facts


def _latencies(figures: Figures, width: int) -> list[Line]:
    rows = [each for each in LATENCIES if each.applies(figures) and each.read(figures, "p50").number is not None]
    counts = [latency.spread(figures).count or 0 for latency in rows]
    columns = [
        TextColumn("", [[Text(latency.title, latency.phase)] for latency in rows], left=True),
        TextColumn("count", [[Text(f"{count:,}", "muted")] for count in counts], 2),
    ]
    for statistic, priority in _STATISTIC_PRIORITIES.items():
        cells = [[figure_text(latency.figure(statistic), figures, "text")] for latency in rows]
        columns.append(TextColumn(statistic, cells, priority))
    return table(columns, width)


def _totals(level: Level, figures: Figures, width: int, *, one_class: bool) -> list[Line]:
    tokens = figures.tokens
    cached = cached_note(figures, None if one_class else level.server)
    counted_by = "the server's count" if tokens.counted_by == "usage" else "estimated"
    facts = {
        "Sent": f"{requests_text(figures)}; {REQUEST_RATE.text_of(figures)}",
        "Tokens": f"prompts {tokens.input:,}{cached}, answers {tokens.output:,}; {counted_by}",
        "Rates": f"prompts {INPUT_THROUGHPUT.text_of(figures)}{cached}, answers {THROUGHPUT.text_of(figures)}, "
        f"{USER_SPEED.text_of(figures)} per user",
    }
    slo = figures.slo
    if slo:
        facts["SLO"] = (
            f"{percent_against(slo.attainment, slo.target)} of {slo.judged:,} requests met it "
            f"and {target_percent(slo.target)} must; goodput {GOODPUT.text_of(figures)}"
        )
    if slo and slo.misses:
        facts["Misses"] = misses_text(slo, [] if one_class else level.classes.values())
    facts |= _splits(level)
    if level.server:
        facts["Server"] = server_text(level.server)
    if level.fleet:
        facts["Fleet"] = known_text(level.fleet)
    if level.speculation:
        facts["Drafts"] = acceptance_text(level.speculation)
    if level.gpu:
        facts["Power"] = gpu_text(level.gpu)
    return definitions(((Text(name, "muted"), text) for name, text in facts.items()), width, indent=10)


def server_text(server: ServerFigures) -> str:
    usage = "" if server.kv_usage is None else f", KV cache {percent(server.kv_usage)} full"
    preemptions = "" if server.preemptions is None else f"; {counted(server.preemptions, 'preemption')}"
    others = f" ({number(server.other_requests)} of them other people's)" if server.other_requests else ""
    return f"on average {number(server.running)} running{others}, {number(server.waiting)} queued{usage}{preemptions}"
