"""Whole screens. After a wanted change, look at them and run `pytest tests/tui --snapshot-update`."""

import pytest

from phasescope.profile.model import Slo
from phasescope.tui.app import DashboardApp
from tests.dials import VirtualDial, past_the_batch_limit
from tests.tui.test_fleet import with_one_slow


def queueing():
    return past_the_batch_limit(10, slo=Slo(ttft_ms=1000))


def frozen():
    dial = VirtualDial(12).run(10)
    dial.drop_long_prompt()
    return dial.run(6)


@pytest.mark.parametrize(
    ("viewer", "keys"),
    [(queueing, ""), (queueing, "3"), (frozen, "2"), (VirtualDial, ""), (with_one_slow, "8")],
    ids=["live", "levels", "streams", "empty", "fleet"],
)
def test_screen(snap_compare, monkeypatch, viewer, keys):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert snap_compare(DashboardApp(viewer()), press=keys)
