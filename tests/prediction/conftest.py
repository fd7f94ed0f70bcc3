import pytest

from phasescope.prediction.level_run import Effort

BRIEF = Effort(60, 10_000, 1000)


@pytest.fixture
def brief(monkeypatch):
    """Predicts each level from few requests, for a test that needs no exact figure."""
    monkeypatch.setattr("phasescope.prediction.predict.quick_level.__defaults__", (None, BRIEF))
    monkeypatch.setattr("phasescope.prediction.predict.FULL_EFFORT", BRIEF)
    monkeypatch.setattr("phasescope.prediction.predict.QUICK_EFFORT", BRIEF)
