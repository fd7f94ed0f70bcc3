import os
from pathlib import Path

import pytest

from phasescope.cli.options.arguments import recording_path
from phasescope.errors import InputError
from phasescope.sources.results import read_results


def test_last_is_the_newest_run_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="none here"):
        recording_path("last")
    Path("runs").mkdir()
    for name, changed in (("a.db", 200), ("b.db", 100)):
        Path("runs", name).touch()
        os.utime(Path("runs", name), (changed, changed))
    assert recording_path("last") == Path("runs/a.db")
    Path("last").touch()
    assert recording_path("last") == Path("last")


def test_the_bundled_recording_of_vllm_shows_steps_and_a_missed_limit():
    summary = read_results(recording_path("vllm")).summary
    assert (summary.target.server, summary.target.simulated) == ("vllm", False)
    assert [level.diagnosis.limit for level in summary.levels] == [None, "tpot"]
    assert all(level.steps for level in summary.levels)


def test_the_bundled_recording_of_llama_cpp_is_of_a_real_server_with_its_metrics():
    summary = read_results(recording_path("llama-cpp")).summary
    assert (summary.target.server, summary.target.simulated) == ("llama.cpp", False)
    assert summary.levels[-1].server.waiting > 1
    assert summary.levels[-1].diagnosis.start.cause == "queue"
