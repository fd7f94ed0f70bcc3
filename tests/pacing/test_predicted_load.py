"""`predict` does with a load flag what `run` does."""

import pytest
from msgspec.structs import replace

from phasescope.prediction.predict import predict
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting, Stage
from tests.prediction.servers import DEMAND, small_loads


def predicted(*stages, **fields):
    return predict(small_loads(), Demand(replace(DEMAND.profile, **fields)), stages).summary


def test_a_cap_is_the_clients_and_not_the_servers():
    (level,) = predicted(Stage(Setting(2, rate=3), 60)).levels
    assert level.diagnosis.start.waits_for == "cap"
    assert level.scheduled_ttft_ms.p50 > 10 * level.ttft_ms.p50


def test_a_number_of_requests_is_sent_and_finished():
    levels = predicted(Stage(Setting(20), requests=40), Stage(Setting(3), requests=7)).levels
    assert [(level.requests.sent, level.requests.ok) for level in levels] == [(40, 40), (7, 7)]


def test_the_ramp_and_the_warm_up_are_left_out():
    (level,) = predicted(Stage(Setting(8), 30), ramp_s=12).levels
    assert 10 < level.settle_s < 12
    assert predicted(Stage(Setting(8), 10), warmup_s=20).levels[0].start_s == 20


def test_idle_years_keep_their_rates_and_get_no_series():
    summary = predicted(Stage(Setting(rate=1e-6)))
    assert summary.levels[0].throughput.requests_s == pytest.approx(1e-6, rel=0.01)
    assert summary.levels[0].duration_s == pytest.approx(400e6, rel=0.01)
    assert summary.series == []
