"""The forecast on the dashboard."""

import dataclasses

from phasescope.analysis.live.forecast import Forecast, ForecastError, ForecastPoint
from phasescope.tui.app import DashboardApp
from tests.dials import VirtualDial
from tests.screen import screen_text, type_in


async def test_it_runs_ahead_of_the_dial_and_is_marked():
    dial = VirtualDial(8).run(8)
    snapshot = dial.snapshot()
    points = [ForecastPoint(users, 70 * users**0.6, 34 - users / 2, 90, 120) for users in (8, 16, 32)]
    forecast = Forecast(snapshot.levels[-1].setting, points, limit=ForecastPoint(24, 470, 22, 90, 120))
    dial.snapshot = lambda: dataclasses.replace(snapshot, forecast=forecast, forecast_error=ForecastError(0.03, -0.1))
    app = DashboardApp(dial)
    async with app.run_test(size=(160, 50)) as pilot:
        await type_in(pilot)
        text = screen_text(app)
    assert "limit ~24" in text and "·· PREDICTED" in text
    assert "The forecast was 3% too high in throughput, 10% too low in TTFT" in text
