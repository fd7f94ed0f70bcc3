"""How a run ends, and what it makes of its standard streams."""

import errno
import io
import sys
import tempfile

import pytest

from phasescope.cli import launch
from phasescope.cli.group import run_command_line
from phasescope.cli.launch import exit_status
from phasescope.cli.options.flags import Flags
from phasescope.cli.output.progress import Progress
from phasescope.cli.output.terminal import wants_dashboard
from phasescope.session import run
from tests.fake_server import FakeServer
from tests.program import BARE
from tests.scripted_runs import Script


def test_a_run_whose_only_requests_failed_in_the_warm_up_has_no_usable_server():
    script = Script().level(0, 1, warmup=True).request(0, end=10, outcome="http_429").level(1000, 1)
    assert exit_status(script.summary(3000), searched=False) == 3
    assert exit_status(script.request(1100, [1200]).summary(3000), searched=False) == 0


def test_closed_standard_streams_are_no_terminals(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    progress = Progress()
    progress.say("nobody hears this")
    assert not progress.rewrites
    assert not wants_dashboard(Flags())


def failing_with(fault):
    def fail(*_):
        raise fault

    return fail


@pytest.mark.parametrize("fault", [KeyError("oops"), MemoryError(), BrokenPipeError(errno.EPIPE, "Broken pipe")])
def test_an_unforeseen_error_is_neither_a_missed_slo_nor_a_success(fault, monkeypatch, capsys):
    monkeypatch.setattr(launch, "execute", failing_with(fault))
    assert run_command_line(["demo"]) == 3
    assert capsys.readouterr().err.count("\n") == 1


def test_a_machine_that_cannot_start_workers_is_told_why(monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", "/absent")
    assert run_command_line(["demo"]) == 3
    assert "TMPDIR" in capsys.readouterr().err


def test_too_many_workers_for_the_file_limit_are_all_closed_again(monkeypatch, capsys):
    started = []

    def two_at_most():
        if len(started) == 2:
            raise OSError(errno.EMFILE, "Too many open files")
        started.append(io.StringIO())
        return started[-1]

    monkeypatch.setattr(run, "LocalWorker", two_at_most)
    assert run_command_line(["demo", "--workers", "9"]) == 3
    assert "Only 2 of 9 workers" in capsys.readouterr().err
    assert all(worker.closed for worker in started)


def test_a_crash_of_the_display_does_not_cost_the_results(monkeypatch, tmp_path):
    monkeypatch.setattr(launch._TerminalObserver, "_show_progress", failing_with(KeyError("oops")))
    with FakeServer() as server:
        assert run_command_line(f"run {server.url} {BARE} --no-record --json {tmp_path}/a.json".split()) == 3
    assert (tmp_path / "a.json").exists()
