"""The screen as someone reads it who has not read the manual."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.slo import attainment_text, misses_text
from phasescope.analysis.figures.summary import SloResult
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.snapshot import ViewOptions
from phasescope.profile.model import Slo
from phasescope.report.page.headline import tiles
from phasescope.session.control import Status
from phasescope.sources.recording.reader import open_recording
from phasescope.tui.bars import dial as dial_bar
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Text, in_whole_clauses
from phasescope.tui.panels import headline, latency, story, timelines, tradeoff, verdicts
from phasescope.tui.panels.streams import Streams
from phasescope.tui.scene import Choices, Scene
from tests.dials import CHAT, RAG, VirtualDial, past_the_batch_limit
from tests.scripted_runs import folded
from tests.tui.test_verdicts import screens

RECORDINGS = Path(__file__).parents[1] / "verdicts" / "vllm"


def scene_of(snapshot, **choices):
    return Scene(snapshot, Status(), snapshot.setting, None, Choices(**choices), None, False)


def recorded(name):
    with open_recording(RECORDINGS / f"{name}.db") as recording:
        fold = folded(recording.info, list(recording.batches()))
    return scene_of(SnapshotBuilder(fold).snapshot(ViewOptions(streams=50)))


def drawn(draw, scene, width, height):
    canvas = Canvas(width, height)
    draw(canvas, scene)
    return "\n".join("".join(row).rstrip() for row in canvas.grid.glyphs)


def text_of(lines):
    return " ".join("".join(span.text for span in line) for line in lines)


async def test_a_healthy_level_s_start_and_stream_keep_their_numbers_at_80_columns():
    dial = VirtualDial(4).run(10)
    (text,) = await screens(dial, "1")
    assert re.search(r"Start: \d+% of the wait is .*\d.*\. *\n", text)
    assert re.search(r"Stream: A decode step takes [\d.]+ ms with 4 streams, against [\d.]+ ms alone\.", text)
    assert "…" not in text


@pytest.mark.parametrize("name", ["long-alone", "prefix-on", "small-cache", "twelve-batch-4"])
def test_a_real_verdict_is_never_cut_in_the_middle_of_a_clause(name):
    scene = recorded(name)
    for size in ((80, 3), (120, 4), (160, 8)):
        assert "…" not in drawn(verdicts.draw, scene, *size)


@pytest.mark.parametrize(
    ("sentence", "width", "kept"),
    [
        ("It took 1,200 ms: 5 running, 3 queued.", 38, "It took 1,200 ms: 5 running, 3 queued."),
        ("It took 1,200 ms: 5 running, 3 queued.", 37, "It took 1,200 ms: 5 running."),
        ("It took 1,200 ms: 5 running, 3 queued.", 16, ""),
        ("Unclear: it paused, or prompts were long.", 30, "Unclear."),
    ],
)
def test_a_sentence_gives_way_by_whole_clauses(sentence, width, kept):
    assert text_of(in_whole_clauses([Text(sentence)], width, rows=1)) == kept


def test_a_limit_stands_beside_the_share_that_the_slo_judged_and_not_beside_a_percentile():
    # Each limit alone is missed by under a tenth, so both p90s are within their limits while the SLO is missed.
    dial = VirtualDial(8, slo=Slo(ttft_ms=2000, tpot_ms=500, attainment=0.9)).run(8)
    snapshot = dial.snapshot()
    limits_ms = {"ttft": 2000, "tpot": 500}
    slo = SloResult(0.86, 1, False, 0.9, 100, limits_ms, {"ttft": 6, "tpot": 8})
    object.__setattr__(snapshot.current, "figures", replace(snapshot.current.figures, slo=slo))
    big = drawn(headline.draw, scene_of(snapshot), 160, 5)
    assert re.search(r"TPOT over 500 ms +8%", big) and re.search(r"TTFT over 2.00 s +6%", big)
    assert "10% allowed" in big and "p90" not in big
    assert "8% over 500 ms" in drawn(latency.draw_itl, scene_of(snapshot), 40, 7)
    page = str(tiles(replace(snapshot.levels[-1], slo=slo)))
    assert "TPOT over 500 ms: 8%; TTFT over 2.00 s: 6%" in page and "p90" not in page


def test_a_share_is_never_rounded_to_the_target_that_it_misses():
    slo = SloResult(0.896, 1, False, 0.9, 1000, {"ttft": 100}, {"ttft": 104})
    assert attainment_text(slo) == "89.6% ✗"
    assert misses_text(slo, []) == "TTFT over 100 ms: 10.4%"


def test_misses_of_a_class_s_own_limit_are_not_put_down_to_the_common_one():
    strict = replace(CHAT, slo=Slo(ttft_ms=1))
    dial = VirtualDial(8, classes=(strict, RAG), slo=Slo(ttft_ms=60_000)).run(8)
    big = drawn(headline.draw, scene_of(dial.snapshot()), 160, 5)
    assert "TTFT over its limit" in big and "60.0 s" not in big
    assert "miss their class's TTFT limit" in dial.snapshot().levels[-1].diagnosis.answer


def test_a_few_slow_requests_are_not_blamed_where_errors_miss_the_slo():
    dial = VirtualDial(8, slo=Slo(ttft_ms=1000, attainment=0.8)).run(15)
    dial.drop_long_prompt()
    for _ in range(60):
        dial.refuse("http_500", "broken")
    level = dial.run(8).snapshot().levels[-1]
    assert level.slo.misses["ttft"] and not level.slo.met
    assert level.diagnosis.answer.startswith("60 requests failed")


def test_the_cached_part_of_a_prompt_is_not_called_prefill():
    # The replies give no count of cached tokens, so the share comes from vLLM's metrics.
    cached = recorded("prefix-on")
    assert "prefill of about 116 uncached tokens, in a mean prompt of 628" in cached.level.diagnosis.start.evidence
    assert re.search(r"prompt 631 tokens \(\d\d% cached\)", text_of(dial_bar.lines(cached, 158)))
    assert "% cached)" in drawn(timelines.draw_throughput, cached, 40, 7)
    assert re.search(r"prefill of 6\d\d tokens \(5\d\d reusable\)", drawn(Streams().draw, cached, 160, 12))
    assert re.search(r"prefill of 6\d\d tokens, on average", recorded("prefix-off").level.diagnosis.start.evidence)


async def test_signs_are_words_at_80_columns():
    (text,) = await screens(past_the_batch_limit(10, slo=Slo(ttft_ms=1000)), "1")
    assert re.search(r"p50 [\d.]+ s \(was [\d.]+ ms\)", text)
    assert re.search(r"prompt \d+, answer \d+", text)
    assert re.search(r"TTFT p\d\d up \d+×", text)
    assert "KV cache 262,144 tokens [K]" in text
    assert "▲" not in text


def test_a_move_that_keeps_the_load_names_only_what_changed():
    snapshot = VirtualDial(4).run(8).run(8, input_scale=2).snapshot()
    assert drawn(story.draw, scene_of(snapshot), 78, 1).startswith("With prompts ×2: ")


def test_a_load_that_meets_the_slo_is_never_named_beside_another_s_cross():
    snapshot = past_the_batch_limit(10, slo=Slo(ttft_ms=1000)).snapshot()
    *_, full, overfull = snapshot.curve
    assert (full.label, full.slo_met, overfull.slo_met) == ("32", True, False)
    by_speed = drawn(tradeoff.draw, scene_of(snapshot, trade_off=1), 40, 7)
    assert "64 users" in by_speed and not re.search(r"32( knee)? ✗|✗ 32", by_speed)


def test_the_first_trade_off_has_ttft_and_a_wide_one_has_speed_too():
    snapshot = past_the_batch_limit(4).snapshot()
    narrow = drawn(tradeoff.draw, scene_of(snapshot), 40, 7)
    assert "TTFT p95 →" in narrow and "64 users" in narrow
    assert "tok/s per user →" in drawn(tradeoff.draw, scene_of(snapshot, trade_off=1), 40, 7)
    wide = drawn(tradeoff.draw, scene_of(snapshot), 80, 13)
    assert "TTFT p95 →" in wide and "tok/s per user →" in wide
