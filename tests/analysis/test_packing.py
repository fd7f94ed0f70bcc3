from phasescope.analysis.fold.levels import Levels
from phasescope.events import LevelBegan
from phasescope.profile.model import Setting, Stage


def test_a_packed_level_reads_the_same_and_can_still_be_added_to():
    levels = Levels()
    for at_us in (0, 1000):
        levels.begin(LevelBegan(at_us, Stage(Setting(1))), [])
        levels.at(at_us).classes[0].ttft_us.extend([5, 7000])
    levels.tidy(5000)
    levels.pack_before(5000)
    assert isinstance(levels._slices[0], bytes)
    assert levels.between(0, 1000)[0].classes[0].ttft_us.quantiles([0, 1]) == [5, 7000]
    levels.at(0).classes[0].ttft_us.add(9)
    assert len(levels.between(0, 1000)[0].classes[0].ttft_us) == 3
