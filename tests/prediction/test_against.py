"""A prediction beside a later measurement, and the warnings that it takes from its sources."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from phasescope.cli.group import run_command_line
from phasescope.prediction.level_run import LevelRun
from phasescope.prediction.predict import FULL_EFFORT
from phasescope.prediction.server_model import Deployment
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, RequestClass, Setting, Stage
from phasescope.servers.config import SchedulerConfig
from tests.prediction.servers import HARDWARE, HEADER

KNOWN = "500,40,1,,,,60,10\n500,40,4,,,,75,13\n500,40,8,,,,90,17\n"


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("known.csv").write_text(HEADER + KNOWN)
    Path("later.csv").write_text(HEADER + "500,40,6,,,,80,15\n1000,40,6,,,,140,90\n")


def predicted(words):
    assert run_command_line(["predict", *words.split(), "--json", "out.json"]) == 0
    return json.loads(Path("out.json").read_text())


def test_each_level_is_predicted_at_its_own_lengths_and_shown_with_its_errors(capsys):
    summary = predicted("known.csv --against later.csv --html out.html")
    assert [level["input_length"]["mean"] for level in summary["levels"]] == [500, 1000]
    near, far = (level["figures"]["tpot_ms.p50"] for level in summary["prediction"]["against"]["levels"])
    assert near["measured"] == 15 and abs(near["error"]) < 0.1 and near["held"]
    assert far["error"] == pytest.approx(far["predicted"] / 90 - 1, abs=1e-3) and not far["held"]
    for text in (capsys.readouterr().out, Path("out.html").read_text()):
        assert "Against later.csv, the prediction is off by" in text and "TPOT p50 ms" in text


def as_another_tool_measures(users):
    """All users begin at once, and every answer has one length."""
    server = Deployment(replace(HARDWARE, admission_steps=1), SchedulerConfig(chunk_tokens=2048))
    demand = Demand(Profile(classes=(RequestClass(input_tokens=1000, output_tokens=16),), ramp_s=0))
    stage = Stage(Setting(users), requests=4 * users)
    timings = LevelRun(server, demand, [stage], FULL_EFFORT).readouts_on(server)[0].timings()
    result = {"backend": "vllm", "max_concurrency": users, "request_rate": "inf", "completed": stage.requests}
    result |= {"duration": stage.requests / timings.requests_s, "median_tpot_ms": timings.tpot_p50_ms}
    result |= {"total_input_tokens": 1000 * stage.requests, "total_output_tokens": 16 * stage.requests}
    result |= {"mean_ttft_ms": timings.ttft_mean_ms, "median_ttft_ms": timings.ttft_p50_ms}
    Path(f"{users}.json").write_text(json.dumps(result | {"p95_ttft_ms": timings.ttft_p95_ms}))
    return timings


def test_waves_of_another_tools_users_are_predicted_and_not_taken_for_overhead():
    *_, true = map(as_another_tool_measures, (4, 12, 32))
    checked = predicted("4.json 12.json --against 32.json --save-model m.toml")["prediction"]["against"]["levels"][0]
    assert all(checked["figures"][key]["held"] for key in ("ttft_ms.p50", "ttft_ms.p95"))
    assert abs(checked["figures"]["ttft_ms.p95"]["error"]) < 0.25
    summary = predicted("m.toml -c 1,32")
    alone, loaded = summary["levels"]
    assert alone["ttft_ms"]["p50"] == pytest.approx(1000 * HARDWARE.prefill_s([(0, 1000)]), rel=0.4)
    assert loaded["ranges"]["ttft_ms.p95"][0] < true.ttft_p95_ms < loaded["ranges"]["ttft_ms.p95"][1]
    assert "waves" in [each["kind"] for each in summary["warnings"]]


def test_a_source_is_said_to_be_no_test(brief):
    assert "against_a_source" in [each["kind"] for each in predicted("known.csv --against known.csv")["warnings"]]


@pytest.mark.parametrize(
    ("words", "error"),
    [("later.csv -c 4", "Drop --concurrency"), ("later.csv --html later.csv", "later.csv"), ("a.toml", "measurement")],
)
def test_what_cannot_go_with_it_is_refused(words, error, capsys):
    assert run_command_line(["predict", "known.csv", "--against", *words.split()]) == 2
    assert error in capsys.readouterr().err


def test_a_sources_warnings_last_through_a_saved_model(brief):
    Path("known.csv").write_text(HEADER.replace("\n", ",colour\n") + KNOWN.replace("\n", ",red\n"))
    for words in ("known.csv --save-model model.toml", "model.toml"):
        (warning,) = [each for each in predicted(f"{words} -c 2")["warnings"] if each["kind"] == "unused_columns"]
        assert warning["message"].startswith("In known.csv: ")
