"""How a run ends, and what it makes of its standard streams."""

import sys

from phasescope.cli.flags import Flags
from phasescope.cli.launch import exit_status
from phasescope.cli.progress import Progress
from phasescope.cli.terminal import wants_dashboard
from tests.analysis.runs import Script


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
