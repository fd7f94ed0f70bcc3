import subprocess
import sys

import numpy as np
import pytest

import phasescope
from phasescope.errors import InputError
from phasescope.events import Usage
from phasescope.profile.model import Slo
from tests.scripted_runs import Script, record


def test_load_gives_the_summary_the_requests_and_the_output_events(tmp_path):
    script = Script(slo=Slo(ttft_ms=200)).level(0, 2, requests=2)
    script.request(0, [100, 120, 170], usage=Usage(90, 3, 16, queue_ms=7))
    script.request(10, [{"at": 110, "reasoning": 1}], user=1, outcome="truncated", message="gone")
    run = phasescope.load(str(record(tmp_path / "a.db", script.info, [script.batch(1000)])))
    assert (run.summary["schema"], run.summary["requests"]["ok"], run.summary["itl_ms"]["max"]) == (1, 1, 50)
    expected = {
        "level": [0, 0],
        "class": ["default", "default"],
        "due_s": [0, 0.01],
        "error": ["", "gone"],
        "input_tokens": [90, 100],
        "output_tokens": [3, 1],
        "cached_tokens": [16, np.nan],
        "counted_by": ["usage", "estimate"],
        "ttft_ms": [100, 100],
        "tpot_ms": [35, np.nan],
        "longest_gap_ms": [50, np.nan],
        "good": [1, 0],
        "server_queue_ms": [7, np.nan],
    }
    np.testing.assert_equal({name: run.requests[name].tolist() for name in expected}, expected)
    outputs = run.outputs()
    np.testing.assert_equal(outputs["request"], [1, 1, 1, 2])
    np.testing.assert_equal(outputs["at_s"], [0.1, 0.12, 0.17, 0.11])
    np.testing.assert_equal(outputs["gap_ms"], [np.nan, 20, 50, np.nan])
    np.testing.assert_equal(outputs["reasoning"], [False, False, False, True])


def test_a_run_with_no_requests_gives_empty_arrays(tmp_path):
    run = phasescope.load(record(tmp_path / "a.db", Script().info, []))
    assert {len(column) for column in (run.requests | run.outputs()).values()} == {0}


def test_a_wrong_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"absent\.db"):
        phasescope.load(tmp_path / "absent.db")


def test_importing_the_package_imports_no_numpy():
    subprocess.run([sys.executable, "-c", "import phasescope, sys; assert 'numpy' not in sys.modules"], check=True)
