import compileall
import gc
import subprocess
import sys

import pytest
from hypothesis.internal.conjecture import providers

from phasescope.host import keep_freed_memory, keep_numpy_to_one_thread, usable_cores
from tests.forking import ForkingPopen, Forks, preload
from tests.program import Program, clean_environment

keep_numpy_to_one_thread()
keep_freed_memory()
gc.set_threshold(30_000)  # as the program does
sys.dont_write_bytecode = False  # compiling the source and the tests takes longer than most tests
# Hypothesis would parse the source for constants to try. That takes seconds, and any edit would change its examples.
providers._get_local_constants = providers.Constants


# The quick tier leaves out the tests that start a process or draw the dashboard, the costliest files, and most seeds.
SLOW_FIXTURES = {"forks", "snap_compare"}
SLOW_IMPORTS = {"DashboardApp", "execute", "opened", "running_simulator", "subprocess"}
SLOW_FILES = (
    "tests/analysis/test_fleet.py",
    "tests/analysis/test_gate.py",
    "tests/analysis/test_properties.py",
    "tests/analysis/test_repeats.py",
    "tests/cli/test_compare.py",
    "tests/client/test_http_timing.py",
    "tests/client/test_preflight.py",
    "tests/other_tools/test_results.py",
    "tests/pacing/test_predicted_load.py",
    "tests/prediction/",
    "tests/recording/test_kills.py",
    "tests/session/test_replay.py",
    "tests/session/test_trials.py::test_every_limit",
    "tests/simulator/test_calibration.py",
    "tests/test_agreement.py",
    "tests/tui/test_first_reading.py",
    "tests/tune/test_candidates.py",
    "tests/verdicts/test_benchmark.py",
    "tests/verdicts/test_effects.py",
    "tests/verdicts/test_real_",
    "tests/verdicts/test_several_results.py",
)
QUICK_SEEDS = 3
# These wait longest, so they start first. At the end of the run they would leave the cores idle.
FIRST_FILES = ("tests/tune/test_experiment.py", "tests/cli/test_repeats.py", "tests/cli/test_search.py")


def is_slow(test):
    if SLOW_FIXTURES & set(test.fixturenames) or test.nodeid.startswith(SLOW_FILES):
        return True
    if hasattr(test, "callspec") and test.callspec.indices.get("seed", 0) >= QUICK_SEEDS:
        return True
    return bool(SLOW_IMPORTS & vars(test.module).keys())


def pytest_xdist_auto_num_workers(config):
    """The slow tests spend half their time waiting. Each process takes seconds to start."""
    for_each_core = 1 if config.option.markexpr == "not slow" else 2
    return min(8, for_each_core * usable_cores())


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # or in a new checkout, every test process would compile it at once
        compileall.compile_dir(config.rootpath / "app", quiet=2)


def pytest_itemcollected(item):
    if is_slow(item):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(FIRST_FILES))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def forks():
    forks = Forks(clean_environment() | {"OPENBLAS_NUM_THREADS": "1"})
    yield forks
    forks.close()


@pytest.fixture
def forked_children(monkeypatch):
    """For a run in the tests' own process, whose workers would otherwise each import everything again."""
    preload()
    monkeypatch.setattr(subprocess, "Popen", ForkingPopen)


@pytest.fixture
def phasescope(tmp_path, forks):
    program = Program(tmp_path, forks)
    yield program
    program.end_all()
