"""The predicted effect of advice, on recordings of real vLLM."""

import re
from pathlib import Path

import pytest

from phasescope.prediction import effects
from phasescope.sources import advice_effects
from phasescope.sources.results import read_fold, read_results

RUNS = Path(__file__).parent / "vllm"


@pytest.fixture(scope="module")
def run():
    return read_results(RUNS / "prefix-off.db").summary, read_fold(RUNS / "prefix-off.db")


def test_the_effect_is_near_what_was_measured_with_that_change(run):
    advice = advice_effects.with_predicted_effects(*run).levels[-1].diagnosis.advice[0]
    assert advice.setting == "--enable-prefix-caching"
    predicted_ms = float(re.match(r"TPOT p50 about \d+ ms → (\d+) ms", advice.effect)[1])
    assert predicted_ms == pytest.approx(read_results(RUNS / "prefix-on.db").summary.levels[-1].tpot_ms.p50, rel=0.2)


def test_a_fault_in_the_model_leaves_the_summary_as_it_is(run, monkeypatch):
    monkeypatch.setattr(effects, "adding_effects", lambda *_: 1 / 0)
    assert advice_effects.with_predicted_effects(*run) == run[0]
