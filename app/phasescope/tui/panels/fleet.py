"""A fleet's one answer, its pools and its replicas, and all that is known of the selected one."""

from phasescope.analysis import sentences
from phasescope.analysis.figures.catalog import MARK_MEANINGS
from phasescope.analysis.figures.summary import Fleet, Level, Replica
from phasescope.display import capitalized, plain
from phasescope.report.fleet import (
    ODD,
    PROBLEMS,
    known_text,
    names_in,
    pools_of,
    replica_change_text,
    unplaced_text,
    with_short_names,
)
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, in_whole_clauses, joined, leading, width_of
from phasescope.tui.panels import level_detail, replicas, steps, timelines, verdicts
from phasescope.tui.scene import Scene
from phasescope.tui.wording import hint

_FRAME_AND_HEADING = 3
_ANSWER_ROWS = 3  # and one for the advice
_DETAIL_ROWS = 4  # the least, with its frame
_CHART_ROWS = 8
_STEP_CHART_ROWS = 10
_CHART_BESIDE_FROM_WIDTH = 130
_ROOMY_FROM_HEIGHT = 28
_FEWEST_ROWS_UNDER_A_STRIP = 3


def draw(canvas: Canvas, scene: Scene) -> None:
    level = scene.level
    fleet = scene.fleet
    if level is None or fleet is None:
        detail = "A replica shows once it has had a request."
        canvas.framed("Fleet").say("This level has not shown several replicas yet", detail)
        return
    width = canvas.inside.width
    roomy = canvas.height >= _ROOMY_FROM_HEIGHT
    answer = _answer(level, fleet, width)
    facts = [*_pools(fleet, width), *_changes(scene, fleet, width)]
    count = len(fleet.replicas)
    room = canvas.height - len(answer) - len(facts) - _FRAME_AND_HEADING - roomy * _CHART_ROWS
    # Where there is room, the rows do not move as the answer grows.
    blank = max(min(_ANSWER_ROWS + 1 - len(answer), room - count), 0)
    above = [*answer, *([] for _ in range(blank)), *facts]
    with_strip = count > room >= replicas.STRIP_ROWS + _FEWEST_ROWS_UNDER_A_STRIP
    rows = max(min(count, room - replicas.STRIP_ROWS * with_strip), 1)
    first = min(max(scene.selected_replica - rows // 2, 0), count - rows)
    shown = range(first, first + rows)
    if with_strip:
        above += replicas.strip(fleet, shown, width)
    heading, *lines = replicas.rows(scene, fleet, width)
    lines = [heading, *lines[first : shown.stop]]
    height = len(above) + len(lines) + 2
    with_detail = canvas.height - height >= _DETAIL_ROWS
    frame = canvas.part(height=height) if with_detail else canvas
    frame.framed("Fleet", "accent-strong", known_text(fleet)).write_lines(above + lines)
    frame.corner([Text("↑", "key", "up"), *hint("↓", "select", "down")])
    selected = fleet.replicas[scene.selected_replica]
    frame.legend(_notes(fleet, shown, lines, None if with_detail else selected, width))
    if with_detail:
        _draw_below(canvas.part(0, height), scene, selected)


def _answer(level: Level, fleet: Fleet, width: int) -> list[Line]:
    advice = verdicts.first_advice(level, width)
    if fleet.problem is None:
        return verdicts.findings(level, width, _ANSWER_ROWS) + advice
    answer = verdicts.answer(level, width)
    if not level.diagnosis.limit:  # the rest of its answer is in the badge
        answer = [Text(with_short_names(plain(fleet.evidence, 800), fleet, replicas.name_limit(width)), "strong")]
    badge = [Text(f" {PROBLEMS[fleet.problem].upper()} ", "badge-bad"), Text(" ")]
    return (in_whole_clauses([*badge, *answer], width, _ANSWER_ROWS) or [badge]) + advice


def _pools(fleet: Fleet, width: int) -> list[Line]:
    parts = []
    for pool in pools_of(fleet):
        odd = [Text(f"{ODD} ", "bad")] * pool.too_small
        name = Text(f"{capitalized(pool.role)} ", f"{pool.role}-strong")
        parts.append([*odd, name, Text(pool.text, "bad" if pool.too_small else "text")])
    together = joined(parts, " · ")
    return [together] if 0 < width_of(together) <= width else parts


def _changes(scene: Scene, fleet: Fleet, width: int) -> list[Line]:
    """The newest first."""
    changes = scene.snapshot.replica_changes[::-1]
    if not changes:
        return []
    names = names_in(fleet, replicas.name_limit(width), changes)
    parts = [[Text(replica_change_text(change, names[change.name]), "warning")] for change in changes]
    more = [Text(f" · {len(changes):,} changes in all", "muted")]
    line = joined(parts, " · ")
    return [line if width_of(line) <= width else leading(width - width_of(more), parts, " · ") + more]


def _notes(fleet: Fleet, shown: range, lines: list[Line], selected: Replica | None, width: int) -> list[Line]:
    """`selected` is named in full where nothing else does that."""
    drawn = "".join(text.text for line in lines for text in line)
    notes = []
    if selected and plain(selected.name) not in drawn:
        notes.append(f"▸ {plain(selected.name, width - 2 - len(' 100–128 of 128 '))}")
    if len(shown) < len(fleet.replicas):
        notes.append(f"{shown.start + 1}–{shown.stop} of {len(fleet.replicas)}")
    notes.append(unplaced_text(fleet))
    notes += [f"{mark} {meaning}" for mark, meaning in MARK_MEANINGS.items() if mark in drawn]
    notes += ["load: mean requests in flight", "latencies are medians"]
    return [[Text(note, "muted")] for note in notes if note]


def _draw_below(canvas: Canvas, scene: Scene, replica: Replica) -> None:
    """The selected replica, and where there is room the whole fleet over time."""
    if canvas.height >= _CHART_ROWS and canvas.width >= _CHART_BESIDE_FROM_WIDTH:
        timelines.draw_throughput(canvas.part(canvas.width // 2), scene)
        canvas = canvas.part(width=canvas.width // 2)
    elif canvas.height >= 2 * _CHART_ROWS:
        timelines.draw_throughput(canvas.part(0, canvas.height // 2), scene)
        canvas = canvas.part(height=canvas.height // 2)
    inside = canvas.bordered([Text(plain(replica.name), "strong")])
    if now := scene.snapshot.replica_loads.get(replica.name):
        canvas.corner([Text(f"now {now.waiting:,} waiting, {now.streaming:,} streaming", "muted")])
    lines = _detail(replica, inside.width, inside.height)
    inside.write_lines(lines)
    sample = scene.snapshot.level_views[-1].replica_steps.get(replica.name)
    chart = inside.part(0, len(lines) + 1)
    if chart.height < _STEP_CHART_ROWS:
        return
    if replica.role == "prefill":
        chart.say(sentences.NO_STEPS, "Steps are read from tokens, and a prefill worker streams none.")
    elif sample and len(sample.end_s):
        steps.draw_charts(chart, sample)
    else:
        chart.say(sentences.NO_STEPS)


def _detail(replica: Replica, width: int, height: int) -> list[Line]:
    diagnosis = replica.diagnosis
    paragraphs = [verdicts.evidence(diagnosis, *each) for each in sentences.verdicts_in_order(diagnosis)]
    if replica.role == "prefill":
        paragraphs = [verdicts.evidence(diagnosis, "start", diagnosis.start)]
    if replica.server:
        metrics = level_detail.server_text(replica.server).removeprefix("on average ")
        paragraphs.append([Text(f"Metrics: {metrics}", "muted")])
    lines: list[Line] = []
    for place, paragraph in enumerate(paragraphs):
        lines += in_whole_clauses(paragraph, width, height - len(lines) - (place == 0))
    return lines
