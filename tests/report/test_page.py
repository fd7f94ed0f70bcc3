import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.summary import RunWarning
from phasescope.events import Searched, SearchResult
from phasescope.profile.model import Slo
from phasescope.report.charts import linear_axis, log_axis, spacious_log_axis
from phasescope.report.page.headline import headline_of
from phasescope.report.page.run import run_page
from tests.finished_runs import CHAT, HOSTILE, RAG, mixed, refusing, results, sweep

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
# The page may run no script, so one around it takes the measurements.
FRAME = """<iframe src="page.html" width="375" height="800" onload="
  const page = this.contentDocument, size = each => each.getBoundingClientRect();
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    charts: [...page.querySelectorAll('svg.plot')].map(each => size(each).width),
    inks: ['prefill', 'decode'].map(ink => getComputedStyle(page.querySelector('.bars.' + ink)).fill),
    text: page.body.innerText,
  })"></iframe>"""


def page_of(run):
    return run_page(run.summary, run.snapshot)


def title_of(run, **changes):
    return headline_of(replace(run.summary, **changes)).title


def test_the_page_has_every_chart_and_verdict():
    page = page_of(mixed())
    assert page.count('aria-label="TTFT histogram"') == page.count('aria-label="ITL histogram"') == 4
    for text in (
        "SIMULATED",
        "TTFT limit 1s",
        "KV cache in use",
        "Where the wait goes",
        "Where the server's time goes",
        "A step takes",
        "By class",
        "--batch-limit",
    ):
        assert text in page
    for level in mixed().summary.levels:
        assert level.diagnosis.stream.evidence in page
        assert level.diagnosis.answer in page
        assert f"decode {level.steps.server_time.decode:.0%}" in page
    assert page.count("<ol>") == sum(bool(level.diagnosis.advice) for level in mixed().summary.levels)
    assert not re.search(r"\b(nan|inf|None)\b|<script|(src|href)=\"(?!data:)|url\(", page)


def test_the_headline_gives_the_load_that_held():
    assert title_of(mixed()).endswith("met its SLO at 32 users, and missed it at 64 users")
    assert "missed its SLO at 2 users" in title_of(results(sweep(2, 4, slo=Slo(ttft_ms=1))))
    assert "gains little from more than 32 users" in title_of(results(sweep(4, 32, 64)))
    assert title_of(results(refusing())) == "No request succeeded"


def test_the_headline_does_not_go_beyond_the_search():
    assert "met its SLO at 8 users" in title_of(mixed(), search=SearchResult("concurrency", 8, 32, True))


def test_foreign_text_is_escaped_everywhere():
    dial = sweep(2, 4, seconds=3, model=HOSTILE, classes=(replace(CHAT, name=HOSTILE), RAG))
    dial.refuse(HOSTILE, HOSTILE)
    run = results(dial)
    summary = replace(run.summary, profile=HOSTILE, version=HOSTILE, warnings=[RunWarning(HOSTILE, HOSTILE)])
    page = page_of(with_fields(run, summary=summary))
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
    assert "\x1b" not in page


def body_of(run):
    """Without the style sheet, and without the footer, whose glossary names every figure."""
    return page_of(run).split("<body>")[1].split("<footer>")[0]


@pytest.mark.parametrize(
    ("seconds", "title", "histograms"),
    [(0.001, "Nothing was measured", 0), (1.05, "The run was too short to measure", 1), (4, "tokens a second at 1", 1)],
)
def test_a_run_cut_short_says_what_it_has(seconds, title, histograms):
    body = body_of(results(sweep(1, seconds=seconds)))
    assert title in re.search("<h1>(.*?)</h1>", body)[1]
    assert body.count('aria-label="TTFT histogram"') == histograms


def test_a_level_too_short_for_the_curve_is_not_the_headline():
    run = results(sweep(2, seconds=10).run(0.1, concurrency=64))
    brief = replace(run.summary.levels[1], throughput=replace(run.summary.throughput, output_tok_s=2880))
    assert title_of(run, levels=[run.summary.levels[0], brief]).endswith("tokens a second at 2 users")


def test_wait_bars_share_one_scale():
    bars = re.findall('<div class="stack">(.*?)</div>', body_of(mixed()).partition("Where the wait goes")[2])
    widths = [sum(map(float, re.findall(r"width:([\d.]+)%", bar))) for bar in bars]
    waits_ms = [sum(level.diagnosis.ttft_split.parts_ms().values()) for level in mixed().summary.levels]
    assert widths == pytest.approx([100 * wait_ms / max(waits_ms) for wait_ms in waits_ms], abs=0.05)


def test_a_search_is_in_order_of_load_and_its_chart_names_loads():
    dial = sweep(2, seconds=3, slo=Slo(ttft_ms=500, tpot_ms=77))
    for users in (16, 4, 8):
        dial.run(0.2, paused=True).run(3, paused=False, concurrency=users)
    dial.emit(Searched, SearchResult("concurrency", 8, 16, True))
    body = body_of(results(dial))
    assert re.findall(r"<h3>(\d+) users", body) == re.findall(r'words">(\d+) users', body) == ["2", "4", "8", "16"]
    chart = body.split("Throughput over time")[2].split("</figure>")[0]
    assert re.findall(r'y="-9"[^>]*>(\w+)<', chart) == ["2", "16", "4", "8"]
    assert "TTFT limit" in body
    assert "TPOT limit" not in body, "a mean has no place on the histogram of single gaps"


@pytest.mark.parametrize("value", [0, 0.003, 1, 3, 99.9, 1000, 123_456_789])
def test_axes_hold_their_values(value):
    for axis in (linear_axis(0, value, 45), log_axis([value], 45), log_axis([0, value], 70)):
        assert axis.low < axis.high >= value
        assert 2 <= len(axis.ticks) <= 10


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
def test_a_browser_with_no_network_draws_it_at_a_phone_s_width(tmp_path):
    (tmp_path / "page.html").write_text(page_of(mixed()), encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME)
    command = [
        BROWSER,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *("--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"),
        (tmp_path / "frame.html").as_uri(),
    ]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dumped, re.DOTALL)[1]))
    assert (seen["overflow"], seen["fetched"]) == (0, 0)
    assert len(seen["charts"]) >= 14
    assert min(seen["charts"]) > 200
    assert len({*seen["inks"], "rgb(0, 0, 0)"}) == 3
    assert "missed it at 64 users" in seen["text"]


@pytest.mark.parametrize("value", [11, 110, 1100, 11_000, 100 / 1.1, 1000 / 1.1, 1000 / 3])
def test_a_log_axis_holds_a_value_whose_margin_ends_beside_a_power_of_ten(value):
    axis = spacious_log_axis([value], 45)
    assert value / 4 < axis.low < value < axis.high
