from types import SimpleNamespace

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import Batch
from phasescope.events import LevelBegan, RunInfo
from phasescope.profile.model import Profile, Setting, Stage
from phasescope.session.control import Status
from tests.screen import after, opened


async def test_a_capture_has_no_dial_and_says_so():
    stage = Stage(Setting(speed=1, captured=True))
    fold = Fold(RunInfo(Profile(stages=(stage,), trace="day.jsonl")))
    fold.add(Batch(1_000_000, [LevelBegan(0, stage)]))
    snapshot = SnapshotBuilder(fold).snapshot()
    viewer = SimpleNamespace(snapshot=lambda: snapshot, status=lambda: Status(capturing=True), look=lambda _: None)
    async with opened(viewer) as pilot:
        first = await after(pilot)
        assert "live traffic" in first
        assert not [offer for offer in ("◀", "halve", "save") if offer in first]
        assert "Your application sets the load" in await after(pilot, "]")
        assert "step the load" not in await after(pilot, "?")
