"""A prediction beside a later measurement, and the warnings that it takes from its sources."""

import json
from pathlib import Path

import pytest

from phasescope.cli.group import run_command_line
from tests.prediction.servers import HEADER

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


def test_a_source_is_said_to_be_no_test():
    assert "against_a_source" in [each["kind"] for each in predicted("known.csv --against known.csv")["warnings"]]


@pytest.mark.parametrize(
    ("words", "error"),
    [("later.csv -c 4", "Drop --concurrency"), ("later.csv --html later.csv", "later.csv"), ("a.toml", "measurement")],
)
def test_what_cannot_go_with_it_is_refused(words, error, capsys):
    assert run_command_line(["predict", "known.csv", "--against", *words.split()]) == 2
    assert error in capsys.readouterr().err


def test_a_sources_warnings_last_through_a_saved_model():
    Path("known.csv").write_text(HEADER.replace("\n", ",colour\n") + KNOWN.replace("\n", ",red\n"))
    for words in ("known.csv --save-model model.toml", "model.toml"):
        (warning,) = [each for each in predicted(f"{words} -c 2")["warnings"] if each["kind"] == "unused_columns"]
        assert warning["message"].startswith("In known.csv: ")
