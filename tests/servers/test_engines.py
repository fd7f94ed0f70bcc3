"""What holds for the file of every engine."""

import pytest

from phasescope.events import ServerReading
from phasescope.servers.config import SchedulerConfig, checked_config
from phasescope.servers.engines import ENGINES, engine_named


@pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)
def test_an_engine_names_only_settings_and_figures_that_exist(engine):
    assert engine_named(engine.name) is engine
    assert engine.flags.keys() <= set(SchedulerConfig.__struct_fields__)
    assert engine.metrics is None or engine.metrics.figures.keys() <= set(ServerReading.__struct_fields__)
    assert engine.accepts(engine.defaults)


@pytest.mark.parametrize("values", [{"batch": 1}, {"batch_limit": 0}, {"batch_limit": None}, {"prefix_cache": 3}])
def test_a_wrong_setting_is_named(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        checked_config(values)
