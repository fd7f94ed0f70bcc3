"""Other tools' results, through the commands that take a recording."""

import gzip
import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import phasescope
from phasescope.cli.commands.compare import compare
from phasescope.cli.commands.report import report
from phasescope.errors import InputError
from phasescope.profile.model import Uniform
from phasescope.session.replay import Replay
from phasescope.sources.results import read_baseline, read_results
from phasescope.sources.source import open_source
from tests.finished_runs import record, sweep
from tests.other_tools.agreement import SAMPLES, WITH_TOKEN_TIMES, differences, figure, stated_by_aiperf, stated_by_vllm

DETAILED = SAMPLES / "vllm-detailed.json"
LISTS = ("input_lens", "output_lens", "ttfts", "itls", "start_times", "generated_texts", "errors")
TABLE = """input_tokens,output_tokens,concurrency,rate,arrival,output_tok_s,ttft_p50_ms,tpot_mean_ms
512,128,1,,,141.5,24.25,6.9
512,128,32,,,2810,211,7.8
256..768,128,,20,constant,,48,
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


def saved(content, name="result.json"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def vllm_run(without=(), **changes):
    run = json.loads(DETAILED.read_text()) | changes
    return {key: value for key, value in run.items() if key not in without}


def summary_of(path):
    return read_results(path).summary


def warnings_of(summary):
    return {warning.kind: warning.message for warning in summary.warnings}


def invoke(command, *words):
    return CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)


def assert_states(level, stated, within=1e-5):
    assert {name: figure(level, name) for name in stated} == pytest.approx(stated, rel=within)


@pytest.mark.parametrize("path", WITH_TOKEN_TIMES, ids=lambda path: path.name)
def test_token_times_give_the_tools_own_figures(path):
    found = differences(path)
    assert len(found) > 20
    assert {name: change for name, change in found.items() if abs(change) > 0.01} == {}


def test_every_chunk_keeps_its_time():
    run = vllm_run()
    expected = [
        start + ttft + np.cumsum([0, *gaps])
        for start, ttft, gaps in zip(run["start_times"], run["ttfts"], run["itls"], strict=True)
    ]
    found = phasescope.load(DETAILED).outputs()["at_s"]
    assert found == pytest.approx(np.concatenate(expected) - min(run["start_times"]), abs=2e-6)


def test_a_summary_keeps_what_it_states_and_lacks_the_rest():
    run = vllm_run(without=(*LISTS, "p95_ttft_ms", *(key for key in vllm_run() if "e2el" in key)))
    result = invoke(report, saved(run), "--json", "out.json", "--html", "out.html")
    assert_states(summary_of(Path("result.json")).levels[0], stated_by_vllm(run))
    summary = json.loads(Path("out.json").read_text())
    assert (summary["ttft_ms"]["p95"], summary["e2e_ms"], summary["series"]) == (None, None, [])
    assert summary["source"] == {"tool": "vllm bench serve", "version": None, "token_times": False, "aligned": False}
    assert re.search(r"4 users .* 87\.4 +– ", result.stdout)
    assert "From vllm bench serve" in result.stdout
    assert "SIMULATED" in result.stdout
    assert "From vllm bench serve" in Path("out.html").read_text()


def test_what_needs_token_times_says_how_to_get_them():
    path = saved(vllm_run(without=LISTS))
    for attempt in (lambda: Replay(path), lambda: read_results(path, with_rows=True)):
        with pytest.raises(InputError, match=r"needs the times of all tokens.*--save-detailed"):
            attempt()


@pytest.mark.parametrize("load", [{}, {"request_rate": 9, "max_concurrency": None}], ids=["users", "rate"])
def test_without_start_times_the_figures_hold_and_no_time_is_claimed(load):
    run = vllm_run(without=("start_times", "latencies", "queue_times"), **load)
    results = read_results(saved(run), with_rows=True)
    assert_states(results.summary, stated_by_vllm(run), within=0.01)
    assert not results.snapshot.info.source.aligned
    assert results.summary.series == []
    assert {row.due_s for row in results.rows} == {None}
    assert "no_start_times" in warnings_of(results.summary)


def test_failures_and_empty_answers():
    run = vllm_run(completed=21, total_output_tokens=None)
    for row, error in enumerate(["Too Many Requests", "Traceback:\n  File x\nOSError: \x1b[2Jgone\n", "", ""]):
        run["errors"][row] = error
        for key, nothing in {"output_lens": 0, "ttfts": 0.0, "itls": [], "latencies": 0.0}.items():
            run[key][row] = nothing
    summary = summary_of(saved(run))
    assert (summary.requests.ok, summary.requests.failed) == (21, 3)
    assert summary.tokens.output == sum(run["output_lens"])
    assert {error.kind: error.count for error in summary.errors} == {"http_429": 1, "error": 2}
    assert "\x1b" not in repr(summary.errors).encode().decode("unicode_escape")
    assert warnings_of(summary)["empty_answers"].startswith("1 request ended with no token")
    assert warnings_of(summary)["tpot_differs"]


def test_appended_runs_are_levels():
    runs = [json.loads(line) for line in (SAMPLES / "vllm-appended.json").read_text().splitlines()]
    summary = summary_of(SAMPLES / "vllm-appended.json")
    assert [level.label for level in summary.levels] == ["2 users", "8 req/s (cap 3)"]
    for level, run in zip(summary.levels, runs, strict=True):
        assert_states(level, stated_by_vllm(run))
    assert (summary.requests.ok, summary.ttft_ms) == (32, None)
    assert summary.warnings == []

    longer = runs[1] | {"input_lens": [4 * tokens for tokens in runs[1]["input_lens"]]}
    detailed = summary_of(saved(f"{json.dumps(vllm_run())}\n{json.dumps(longer)}"))
    assert re.fullmatch(r"8 req/s \(cap 3\), \d+ in, \d+ out", detailed.levels[1].label)
    assert detailed.levels[1].ttft_ms.p50 == pytest.approx(runs[1]["median_ttft_ms"], rel=0.01)
    assert detailed.levels[1].scheduled_ttft_ms.mean > detailed.levels[1].ttft_ms.mean
    assert "client_queue" in warnings_of(detailed)


@pytest.mark.parametrize(
    ("name", "within"), [("profile_export_aiperf.json", 1e-5), ("profile_export_aiperf.csv", 0.002)]
)
def test_aiperfs_summary(name, within):
    stated = stated_by_aiperf(json.loads((SAMPLES / "aiperf-users/profile_export_aiperf.json").read_text()))
    (level,) = summary_of(SAMPLES / "aiperf-users" / name).levels
    assert level.label == "4 users"
    assert_states(level, stated, within)


def test_aiperfs_records_alone_show_their_load():
    users = summary_of(saved((SAMPLES / "aiperf-users/profile_export.jsonl").read_text(), "alone.jsonl"))
    assert (users.levels[0].label, users.requests.ok, users.tokens.cached) == ("4 users", 16, 144)
    assert "load_inferred" in warnings_of(users)
    assert summary_of(SAMPLES / "aiperf-rate").levels[0].rate == 9.7  # 20 random arrivals came that fast
    assert "load_inferred" not in warnings_of(summary_of(SAMPLES / "aiperf-users"))


def test_aiperfs_records_without_gaps_give_no_itl():
    records = [json.loads(line) for line in (SAMPLES / "aiperf-users/profile_export.jsonl").read_text().splitlines()]
    for each in records:
        del each["metrics"]["inter_chunk_latency"]
    records.append({"metadata": records[-1]["metadata"], "metrics": {}, "error": {"code": 503, "message": "Busy"}})
    summary = summary_of(saved("\n".join(map(json.dumps, records))))
    assert (summary.itl_ms, summary.requests.ok, summary.requests.failed) == (None, 16, 1)
    assert summary.tpot_ms.p50 == pytest.approx(summary_of(SAMPLES / "aiperf-users").tpot_ms.p50, rel=0.002)


@pytest.mark.parametrize(
    ("name", "labels", "counted"),
    [
        ("guidellm-users.json", ["1 user", "4 users"], "total"),
        ("guidellm-rate.json", ["6 req/s"], "total"),
        ("guidellm-0.3.json", ["5 req/s"], "successful"),
    ],
)
def test_guidellm(name, labels, counted):
    summary = summary_of(SAMPLES / name)
    assert ([level.label for level in summary.levels], summary.target.model) == (labels, "sim-70b")
    for level, benchmark in zip(summary.levels, json.loads((SAMPLES / name).read_text())["benchmarks"], strict=True):
        metrics = benchmark["metrics"]
        stated = {
            "ttft_ms.p50": metrics["time_to_first_token_ms"]["successful"]["median"],
            "tpot_ms.p95": metrics["inter_token_latency_ms"]["successful"]["percentiles"]["p95"],
            "e2e_ms.mean": 1000 * metrics["request_latency"]["successful"]["mean"],
            "throughput.output_tok_s": metrics["output_tokens_per_second"][counted]["mean"],
            "throughput.requests_s": metrics["requests_per_second"]["successful"]["mean"],
        }
        assert_states(level, stated)
        assert level.itl_ms is None


@pytest.mark.parametrize(
    "content",
    [TABLE, "My sweep\r\n\r\n" + TABLE.replace(",", ";").replace(".", ",").replace(",,", ".."), TABLE.encode("utf-16")],
    ids=["clean", "semicolons", "utf-16"],
)
def test_a_table_of_levels(content):
    path = saved(content, "levels.csv")
    first, _, last = summary_of(path).levels
    assert (first.label, first.throughput.output_tok_s, first.ttft_ms.p50) == ("1 user, 512 in, 128 out", 141.5, 24.25)
    assert (last.rate, last.throughput.output_tok_s, last.tpot_ms, last.requests.ok) == (20, None, None, None)
    source = open_source(path)
    assert [each.input_tokens for each in source.info.profile.classes] == [512, Uniform(256, 768)]
    assert source.tool_result.levels[2].arrival == "constant"


@pytest.mark.parametrize("name", ["guidellm-users.json", "aiperf-users", "vllm-appended.json", "levels.csv"])
def test_any_result_against_itself_passes_the_gate(name):
    path = saved(TABLE, name) if name == "levels.csv" else SAMPLES / name
    assert invoke(report, path, "--html", "a.html", "--vllm-json", "a.json").exit_code == 0
    result = invoke(compare, path, path, "--max-regression", "1%", "--html", "b.html")
    assert (result.exit_code, "PASSED" in result.stdout) == (0, True)
    assert read_baseline(path).by_class[None].levels == summary_of(path).levels


def test_the_gate_checks_what_both_files_have():
    run = vllm_run(without=(*LISTS, "p95_ttft_ms"))
    result = invoke(compare, DETAILED, saved(run), "--max-regression", "5%")
    assert result.exit_code == 0
    assert "has TTFT p95, so that is neither compared nor checked" in " ".join(result.stdout.split())
    slower = saved(run | {"median_tpot_ms": 2 * run["median_tpot_ms"]})
    assert invoke(compare, DETAILED, slower, "--max-regression", "5%").exit_code == 1


def test_a_replay_of_a_result_ends_with_its_report():
    with Replay(DETAILED) as replay:
        replay.seek(1000)
        while not replay.status().over:
            time.sleep(0.01)
        assert replay.snapshot().levels == summary_of(DETAILED).levels


def test_vllms_format_is_read_back_as_it_was_written():
    record(sweep(2, 4, seconds=4), Path("run.db"))
    assert invoke(report, "run.db", "--vllm-json", "out.json").exit_code == 0
    runs = [json.loads(line) for line in Path("out.json").read_text().splitlines()]
    assert [(run["max_concurrency"], run["request_rate"]) for run in runs] == [(2, "inf"), (4, "inf")]
    assert set(runs[0]) >= set(vllm_run(without=(*LISTS, "latencies", "queue_times"))) - {
        "max_output_tokens_per_s",
        "max_concurrent_requests",
        "rtfx",
    }
    for source in ("run.db", "out.json"):
        for level, run in zip(summary_of(Path(source)).levels, runs, strict=True):
            assert_states(level, stated_by_vllm(run))


def test_gzip_and_a_list_of_runs():
    assert summary_of(saved(gzip.compress(json.dumps([vllm_run()], indent=1).encode()))) == summary_of(DETAILED)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        ("hello", "neither a recording nor"),
        ({"name": "x", "version": 1}, "JSON with the keys name, version"),
        ([1, 2], "no load tester's result"),
        (DETAILED.read_text()[:5000], "cut off"),
        ((SAMPLES / "aiperf-rate/profile_export.jsonl").read_text()[:9000], "cut off"),
        ((SAMPLES / "guidellm-users.json").read_text()[:-3], "cut off"),
        (vllm_run(ttfts=[0.1]), "1 entries in ttfts and 24 in itls"),
        (vllm_run(itls=[[-1]] * 24), "negative"),
        (vllm_run(itls=[["x"]] * 24), "not all numbers"),
        (vllm_run(start_times=[1e9] + [1.0] * 23), "over 31 days"),
        (vllm_run(duration="soon"), "duration"),
        (vllm_run(max_concurrency=10**9), "100,000 users"),
        (gzip.compress(b'{"a":' + b" " * 2**23), "500 times its size"),
        ('{"a": "' + "x" * 2**23, "over the limit of 8,388,608 characters"),
        ('{"a":' * 5000, "not valid JSON"),
        ("input_tokens,concurrency\n1,2\n", "needs input_tokens, output_tokens"),
        (TABLE + "512,128,,,,,1,\n", "line 5: the row names neither"),
        (TABLE + "512,128,4,,,,fast,\n", 'line 5: ttft_p50_ms is "fast"'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_a_file_that_cannot_be_read_gets_one_line(content, words):
    with pytest.raises(InputError) as caught:
        read_results(saved(content, "file.txt"))
    assert words in str(caught.value)
    assert str(caught.value).startswith("file.txt")
    assert "\n" not in str(caught.value)


def test_a_trace_run_of_sglangs_client_is_a_level_at_its_mean_rate():
    run = vllm_run(request_rate="trace", max_concurrency=None)
    summary = summary_of(saved(run))
    assert summary.levels[0].rate == pytest.approx(run["completed"] / run["duration"], rel=0.01)
    assert "trace" in warnings_of(summary)["ramp"]
