"""Recordings of format 1 must go on giving the same figures. This one is of made-up events."""

import json
from pathlib import Path

import msgspec

from phasescope.sources.results import read_results

RECORDING = Path(__file__).with_name("format_1.db")
EXPECTED = RECORDING.with_suffix(".json")
FIGURES = ("requests", "tokens", "throughput", "ttft_ms", "itl_ms", "tpot_ms", "e2e_ms")


def figures():
    summary = msgspec.to_builtins(read_results(RECORDING).summary)
    levels = [[level["concurrency"], level["rate"], level["start_s"]] for level in summary["levels"]]
    return {name: summary[name] for name in FIGURES} | {"levels": levels}


def test_format_1_gives_the_figures_it_always_gave():
    found = figures()
    for name, expected in json.loads(EXPECTED.read_text()).items():
        assert ({key: found[name][key] for key in expected} if name in FIGURES else found[name]) == expected


def test_the_batch_limit_of_a_recording_without_settings_is_kept():
    assert read_results(RECORDING.parents[2] / "profiles" / "llama-cpp.db").summary.target.config.batch_limit == 4
