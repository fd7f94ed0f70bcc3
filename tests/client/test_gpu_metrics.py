import itertools

import pytest

from phasescope.client.metrics.addresses import exporters_of
from phasescope.client.metrics.gpu_page import GpuPage, read_gpu_page
from phasescope.client.metrics.gpu_scraper import Refreshes
from phasescope.client.metrics.prometheus import UnreadablePage
from phasescope.errors import InputError
from tests.client.test_scraper import route
from tests.fake_server import FakeServer
from tests.program import BARE


def dcgm(gpu, watts, used=70_000, more=""):
    values = {"DEV_POWER_USAGE": watts, "DEV_TOTAL_ENERGY_CONSUMPTION": 5000, "DEV_FB_USED": used}
    values |= {"PROF_PIPE_TENSOR_ACTIVE": 0.25 * (gpu + 1), "PROF_DRAM_ACTIVE": 0.5}
    return "".join(f'DCGM_FI_{name}{{gpu="{gpu}"{more}}} {value}\n' for name, value in values.items()).encode()


def test_an_empty_gpu_is_left_out_and_a_divided_one_counts_once():
    halves = dcgm(1, 200, more=',GPU_I_ID="1"') + dcgm(1, 200, more=',GPU_I_ID="2"')
    assert read_gpu_page(dcgm(0, 300) + halves + dcgm(2, 70, used=4), {}) == GpuPage(2, 500, 10, 0.375, 0.5)


def test_amd_writes_zero_for_the_power_that_a_card_does_not_report():
    values = {"power_usage": 0, "package_power": 650, "energy_consumed": 2e6, "gfx_activity": 50, "umc_activity": 25}
    page = "".join(f'amd_gpu_{name}{{gpu_id="0"}} {value}\n' for name, value in values.items())
    assert read_gpu_page(page.encode(), {}) == GpuPage(1, 650, 2, 0.5, 0.25)


def test_labels_after_the_address_pick_the_gpus():
    (exporter,) = exporters_of([route("127.0.0.1:1")], ["node:9400#gpu=0,2"], {})
    assert read_gpu_page(dcgm(0, 100) + dcgm(1, 20) + dcgm(2, 3), exporter.labels).watts == 103
    with pytest.raises(InputError, match="#gpu=0,1"):
        exporters_of([route("127.0.0.1:1")], ["node:9400#0"], {})


@pytest.mark.parametrize("page", [b"go_goroutines 4", dcgm(0, 70, used=0), dcgm(0, 300) + dcgm(1, 140737488355328)])
def test_a_page_with_no_whole_figure_is_refused(page):
    with pytest.raises(UnreadablePage):
        read_gpu_page(page, {})


def test_a_slow_exporter_gives_a_reading_only_when_it_refreshes_and_then_the_mean_since():
    refreshes = Refreshes(0, 1)
    pages = [GpuPage(1, 80, 1000, None, None)] * 5 + [GpuPage(1, 300, 2000, None, None)] * 30
    pages.append(GpuPage(1, 310, 14_000, None, None))
    readings = [refreshes.reading(page, second) for second, page in enumerate(pages)]
    assert [(each.watts, each.mean_watts) for each in readings if each] == [(300, None), (310, 400)]


def test_a_run_gives_the_watts_and_says_which_exporter_stood_still(phasescope):
    watts = itertools.count(300)
    pages = {"/fresh": lambda request: request.answer(200, dcgm(0, next(watts))), "/stale": dcgm(0, 70)}
    with FakeServer(pages=pages) as server:
        run = f"run {server.url} {BARE} -c 1 -d 1.5s --no-record --metrics off --gpu-metrics {server.url}"
        fresh, stale = phasescope.start(f"{run}/fresh").finish(), phasescope(f"{run}/stale")
    assert (fresh["levels.0.gpu.watts"], fresh["levels.0.gpu.memory_activity"]) == (301, 0.5)
    assert stale["levels.0.gpu"] is None and "no new values" in stale.warnings["gpu_metrics"]
