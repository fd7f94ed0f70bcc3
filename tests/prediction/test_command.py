"""`predict` from its command line, and the saved model."""

import json
from pathlib import Path

import pytest

from phasescope.cli.group import run_command_line
from phasescope.cli.options.like import simulator_like
from phasescope.prediction.observed import Layout
from phasescope.sources.model_file import model_toml, read_model
from phasescope.sources.models import model_from
from tests.prediction.servers import small_loads


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "model.toml"
    path.write_text(model_toml(small_loads(), tmp_path))
    return path


def predicted(saved, flags):
    assert run_command_line(["predict", str(saved), *flags.split(), "--json", "out.json"]) == 0
    return json.loads((saved.parent / "out.json").read_text())


def test_a_saved_model_is_read_back_also_as_windows_saves_it(saved):
    model = read_model(saved)
    assert model.observations.levels == small_loads().observations.levels
    assert model.deployment.cost.stream_ms == pytest.approx(small_loads().deployment.cost.stream_ms, rel=1e-4)
    saved.write_bytes(saved.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert read_model(saved) == model


def test_every_output_says_predicted(saved, capsys, brief):
    summary = predicted(saved, "-c 6 --set batch_limit=4 --price 2 --html out.html")
    (level,) = summary["levels"]
    assert summary["target"]["predicted"] and summary["target"]["config"]["batch_limit"] == 4
    assert level["cost_per_million_output_tokens"] == pytest.approx(
        2e6 / 3600 / level["throughput"]["output_tok_s"], 0.01
    )
    assert "PREDICTED" in capsys.readouterr().out
    assert "<title>PREDICTED" in (saved.parent / "out.html").read_text()


def test_an_slo_alone_asks_for_the_capacity(saved, capsys, brief):
    summary = predicted(saved, "--slo tpot=50ms --think-time 2s --for 200users")
    capacity = summary["capacity"]
    assert [level["slo"]["met"] for level in summary["levels"][-2:]] == [True, False]
    assert capacity["replicas"] == -(-200 // capacity["best"]) and capacity["think_time_s"] == 2
    assert "pauses 2.00 s" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("flags", "edit", "words"),
    [
        ("--for 200", None, "with its unit"),
        ("--for 200users", None, "needs an SLO"),
        ("--for 5/s -c 3 --slo ttft=1s", None, "Drop --concurrency"),
        ("--set batch=4", None, "batch_limit"),
        ("--set routing=best", None, "least_loaded"),
        ("--set decode_workers=3", None, "needs prefill_workers"),
        ("--set replicas=8,prefill_workers=2", None, "decode_workers=M"),
        ("--split 8", None, "needs an SLO"),
        ("--split 1 --slo ttft=1s", None, "below 2"),
        ("--split 8 --slo ttft=1s --set replicas=2", None, "chooses the workers"),
        ("-c 90000", None, "over the limit"),
        ("-c 2 --set cache_tokens=256", None, "KV cache"),
        ("127.0.0.1:8000", None, "phasescope probe"),
        ("--save-model model.toml", None, "would overwrite"),
        ("", ("model_format = 2", "model_format = 3"), "upgrade"),
        ("", ("stream_ms = ", "stream_ms = -"), "stream_ms"),
        ("", ("[limits]", "[limits]\nbatch_limit = 0"), "batch_limit"),
    ],
)
def test_bad_input_is_named(saved, capsys, flags, edit, words):
    if edit:
        saved.write_text(saved.read_text().replace(*edit))
    assert run_command_line(["predict", str(saved), *flags.split()]) == 2
    assert words in capsys.readouterr().err


def test_the_simulator_takes_the_costs_of_a_model(saved, phasescope):
    saved.write_text(saved.read_text().replace("\nstep_ms = ", "\nstep_ms = 2 # "))
    assert simulator_like([str(saved)])[1].weights_s == 0.002
    outcome = phasescope(f"demo --like {saved} --headless -c 1 -n 2 --output-tokens 30 --no-preflight --no-record")
    assert outcome["target.simulated"] and outcome["itl_ms.p50"] < 15


def test_a_fleets_model_of_format_2_opens_whole():
    model = read_model(Path(__file__).with_name("format_2.toml"))
    assert Layout.of(model.deployment.config) == model.observations.levels[0].layout == Layout(2, 1, "round_robin")
    assert model.deployment.cost.step_ms == pytest.approx(23, rel=0.01)


def test_a_released_model_of_format_1_predicts_as_it_did_and_can_be_pooled(saved):
    released = Path(__file__).with_name("format_1.toml")
    saved.write_bytes(released.read_bytes())
    (level,) = predicted(saved, "-c 4 --input-tokens 200 --output-tokens 40")["levels"]
    assert level["throughput"]["output_tok_s"] == pytest.approx(25.2, rel=0.03)
    refitted = model_from([released, released]).deployment.cost
    assert refitted.decode_s(4, 800) == pytest.approx(read_model(released).deployment.cost.decode_s(4, 800), rel=0.1)


def test_a_timed_level_ends_under_its_own_load_as_in_a_run(saved, brief):
    (alone,) = predicted(saved, "-c 2 --duration 10s --output-tokens 100")["levels"]
    first, second = predicted(saved, "-c 2,32 --duration 10s --output-tokens 100")["levels"]
    assert first["duration_s"] == 10 < second["start_s"] <= 15
    assert first["tpot_ms"]["max"] == pytest.approx(alone["tpot_ms"]["max"], rel=0.02)
