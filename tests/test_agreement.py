"""The screen, the table, the HTML page, `compare` and the gate give the same value and the same marks."""

import html
import random
import re
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from phasescope.analysis.compare.comparison import NamedRun, compare_runs
from phasescope.analysis.compare.differences import difference_in
from phasescope.analysis.figures.catalog import FIGURES, FIGURES_BY_KEY, figures_for
from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.analysis.live.snapshot import ViewOptions
from phasescope.events import CANCELLED, NO_USER
from phasescope.profile.model import RequestClass, Slo
from phasescope.report.comparison import comparison_table
from phasescope.report.page.comparison import comparison_page
from phasescope.report.page.run import run_page
from phasescope.report.summary import summary_table
from phasescope.session.control import Status
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.panels import headline, latency
from phasescope.tui.panels import levels as levels_view
from phasescope.tui.state import ScreenState
from tests.scripted_runs import Script

SEEDS = range(12)
CLASSES = (RequestClass("chat"), RequestClass("rag"))
AMOUNT = r"(≥?)(~?)([\d,.]+|–)( ms| s| tok/s| req/s)?(\??)"


@dataclass(frozen=True)
class Shown:
    """A value as a reader sees it. Screens show three digits, so numbers within 1% are equal."""

    number: object
    lower_bound: bool
    estimated: bool
    thin: bool


def shown(text):
    bound, estimated, digits, unit, thin = re.fullmatch(AMOUNT, text).groups()
    number = None if digits == "–" else float(digits.replace(",", "")) * (1000 if unit == " s" else 1)
    return Shown(number, bool(bound), bool(estimated), bool(thin))


def expected(value):
    number = None if value.number is None else pytest.approx(value.number, rel=0.01, abs=0.006)
    return Shown(number, value.lower_bound, value.estimated, value.thin)


def scripted(seed):
    """Few loads, so that they repeat; levels that are brief, thin or full; and requests that never get a token."""
    rng = random.Random(seed)
    script = Script(classes=CLASSES[: rng.randint(1, 2)], slo=rng.choice([Slo(), Slo(ttft_ms=300, tpot_ms=25)]))
    usage = rng.choice(["events", "events", None])
    reasoning = rng.choice([0, 0, 2])
    now = 0
    waiting = []
    for _ in range(rng.randint(1, 5)):
        setting = rng.choice(
            [{"concurrency": 1}, {"concurrency": 1, "input_scale": 8}, {"concurrency": 2}, {"rate": 5}]
        )
        length = rng.choice([100, 4000, 9000])
        script.level(now, **setting)
        user = NO_USER if "rate" in setting else 0
        ttft = rng.choice([50, 100, 400])
        for _ in range(rng.choice([3, 8, 70]) if length > 1000 else 0):
            due = now + rng.uniform(0, length - 1000)
            first = due + ttft * rng.uniform(1, 1.2)
            outputs = [{"at": first + 20 * index, "reasoning": index < reasoning} for index in range(6)]
            script.request(
                due, outputs, user=user, usage=usage, class_index=rng.randrange(len(script.info.profile.classes))
            )
        waiting += [(now + rng.uniform(0, length), user) for _ in range(rng.choice([0, 0, 1, 12]))]
        now += length
    for due, user in waiting:
        script.request(due, end=now, outcome=CANCELLED, user=user)
    return script, now


@cache
def folded(seed):
    script, end = scripted(seed)
    return script.fold(end)


@cache
def snapshot_of(seed):
    return SnapshotBuilder(folded(seed)).snapshot()


@cache
def summary_of(seed):
    return SnapshotBuilder(folded(seed)).summary()


def drawn(draw, snapshot, width=320):
    viewer = SimpleNamespace(snapshot=lambda: snapshot, status=Status)
    canvas = Canvas(width, 10)
    draw(canvas, ScreenState(viewer, ascii_only=True).scene())
    return ["".join(row) for row in canvas.grid.glyphs]


def on_screen(snapshot, figures):
    """The levels view, cut where its right-aligned headings end."""
    _, heading, *rows = drawn(levels_view.draw, snapshot)
    titles = [figure.short_title or figure.title for figure in figures]
    ends = [heading.index(f"  {title} ") + 2 + len(title) for title in titles]
    return [[shown(row[:end].split("  ")[-1].strip()) for end in ends] for row in rows[: len(snapshot.levels)]]


def in_table(summary):
    lines = summary_table(summary, 400).split("\n─")[1].splitlines()[1:]
    rows = zip(lines, summary.levels, strict=False)
    return [
        [shown(cell) for cell in line[len(level.label) + 1 :].split() if re.fullmatch(AMOUNT, cell)]
        for line, level in rows
    ]


def html_rows(page):
    body = page.split("<tbody>")[1].split("</tbody>")[0]
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in body.split("</tr>")[:-1]]
    return [[html.unescape(re.sub("</?sup>", "", cell)) for cell in row] for row in rows]


def with_a_value(figures, levels):
    """Tables leave out a minor column that is empty."""
    return [each for each in figures if each.priority <= 3 or any(each.read(row).number is not None for row in levels)]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_output_shows_the_same_values_and_marks(seed):
    summary = summary_of(seed)
    snapshot = snapshot_of(seed)
    levels = summary.levels

    def values(figures):
        return [[expected(figure.read(level)) for figure in figures] for level in levels]

    assert on_screen(snapshot, figures_for(levels)) == values(figures_for(levels))
    in_tables = with_a_value(figures_for(levels), levels)
    assert [row[: len(in_tables)] for row in in_table(summary)] == values(in_tables)
    on_page = [figure for figure in in_tables if figure.priority <= 7]
    rows = html_rows(run_page(summary, snapshot))
    assert [[shown(cell) for cell in row[1 : 1 + len(on_page)]] for row in rows] == values(on_page)

    median = FIGURES_BY_KEY["ttft_ms.p50"].read(levels[-1])
    if median.number is not None:
        assert shown(re.search(f"p50 ({AMOUNT})", drawn(latency.draw_ttft, snapshot)[1])[1]) == expected(median)


@pytest.mark.parametrize("seed", SEEDS)
def test_compare_and_the_gate_read_what_the_screen_shows(seed):
    snapshots = [snapshot_of(each) for each in (seed, seed + 1)]
    runs = [NamedRun("run", summary_of(each)) for each in (seed, seed + 1)]
    comparison = compare_runs(runs, 0)
    parts = [part for level in comparison.levels for part in level.runs]
    figures = [FIGURES_BY_KEY[key] for key in parts[0].values]
    screens = []
    for snapshot in snapshots:
        own = [figure for figure in figures if figure in figures_for(snapshot.levels)]
        screens.append([dict(zip(own, row, strict=True)) for row in on_screen(snapshot, own)])

    for part, cells in zip(parts, html_rows(comparison_page(comparison, runs)), strict=True):
        for figure, seen in screens[part.run][part.level].items():
            value = part.values[figure.key]
            assert seen == expected(value)
            assert part.figures[figure.key] == value.number
            assert value.number is None or figure.bare_text(value) + value.suffix in cells
            if value.thin and figure.key in part.differences:
                assert part.differences[figure.key].judgement == "unknown"
    levels = {level.label: level for level in comparison.levels}
    for regression in comparison.gate.regressions:
        assert regression.values == tuple(part.values[regression.figure] for part in levels[regression.level].runs)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_against_itself_shows_no_change(seed):
    fold = folded(seed)
    baseline = Baseline.of("itself", SnapshotBuilder(fold))
    for class_name in [None, *(each.name for each in fold.info.profile.classes)]:
        snapshot = SnapshotBuilder(fold, baseline).snapshot(ViewOptions(class_name))
        assert snapshot.reference.figures == snapshot.current.figures
        screen = "".join(drawn(headline.draw, snapshot) + drawn(latency.draw_ttft, snapshot) + [snapshot.story])
        assert not re.search(r"[▲▼]|[+-]\d+%|\d×|slower|faster", screen)

        run = NamedRun("run", summary_of(seed)).of_class(class_name)
        comparison = compare_runs([run, run], 0, class_name)
        assert not comparison.gate.regressions and not comparison.gate.unchecked_levels
        for level in comparison.levels:
            before, after = level.runs
            assert before.level == after.level
            assert not any(each.change or each.clear for each in after.differences.values())


def test_the_scripts_reach_every_mark_and_a_repeated_load():
    runs = [summary_of(seed).levels for seed in SEEDS]
    values = [figure.read(level) for levels in runs for level in levels for figure in FIGURES]
    for mark in ("lower_bound", "thin", "estimated"):
        assert {getattr(value, mark) for value in values} == {True, False}
    assert any(
        len({level.setting.label() for level in levels}) < len({level.label for level in levels}) for levels in runs
    )


def steady(waiting=0, reasoning=0):
    """Eight requests answered in 100 ms, in a level of 30 s."""
    script = Script().level(0, 20, requests=20)
    for user in range(8):
        script.request(0, [{"at": 100 + 200 * index, "reasoning": index < reasoning} for index in range(5)], user=user)
    for user in range(8, 8 + waiting):
        script.request(0, end=30_000, outcome=CANCELLED, user=user)
    return SnapshotBuilder(script.fold(30_000))


def outputs_of(builder):
    summary = builder.summary()
    snapshot = builder.snapshot()
    runs = [NamedRun("a", steady().summary()), NamedRun("b", summary)]
    comparison = compare_runs(runs, 0.1)
    return {
        "big figures": "".join(drawn(headline.draw, snapshot)),
        "TTFT panel": "".join(drawn(latency.draw_ttft, snapshot, 40)),
        "levels view": "".join(drawn(levels_view.draw, snapshot, 80)[:3]),
        "table": summary_table(summary, 80),
        "page": run_page(summary, snapshot).split("<footer>")[0],
        "compare": comparison_table(comparison, runs, 100),
        "compare page": comparison_page(comparison, runs),
    }


def test_requests_that_have_waited_30_s_outweigh_fewer_that_took_100_ms():
    outputs = outputs_of(steady(waiting=12))
    assert [name for name, text in outputs.items() if not re.search("≥30.0 s|≥30,000", text)] == []
    assert "TTFT p50 100 ms → ≥30.0 s" in outputs["compare"]


def test_the_first_answer_is_everywhere_if_answers_begin_with_reasoning_and_else_nowhere():
    for name, text in outputs_of(steady(reasoning=3)).items():
        assert "first answer" in text.lower() and "700" in text, name
    for name, text in outputs_of(steady()).items():
        assert "first answer" not in text.lower(), name


def test_a_missing_percentile_is_a_dash_and_never_zero():
    summary = steady().summary()
    level = replace(summary.levels[0], ttft_ms=Spread(p50=123), itl_ms=Spread(), noise={}, thin=[])
    [row] = in_table(replace(summary, levels=[level]))
    by_key = dict(zip((figure.key for figure in with_a_value(figures_for([level]), [level])), row, strict=False))
    assert [by_key[key].number for key in ("ttft_ms.p50", "ttft_ms.p95", "itl_ms.p50")] == [123, None, None]
    assert difference_in(FIGURES_BY_KEY["ttft_ms.p95"], summary.levels[0], level) is None
