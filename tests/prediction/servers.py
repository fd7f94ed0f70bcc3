"""Servers whose true costs are known, and measurements of them in virtual time."""

from functools import cache

from msgspec.structs import replace

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.prediction.fit import fit
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, RequestClass, Uniform
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.sources.models import observe_run
from tests.dials import VirtualDial

CLASS = RequestClass("chat", 1, Uniform(100, 900), Uniform(16, 48))
DEMAND = Demand(Profile(classes=(CLASS,)))
HARDWARE = replace(LLAMA_70B, prompt_token_ms=0.1, stream_ms=1, noise=0.02)
HEADER = "input_tokens,output_tokens,concurrency,rate,arrival,requests_s,ttft_p50_ms,tpot_p50_ms\n"


def measured(loads, seconds=20, **switches):
    """The simulator, driven by other code than a prediction is."""
    dial = VirtualDial(loads[0], classes=(CLASS,), hardware=HARDWARE)
    for users in loads:
        dial.run(seconds, concurrency=users, simulator=dial.setting().simulator | switches)
    return dial


def observed(dial):
    return observe_run(dial._fold, SnapshotBuilder(dial._fold))


@cache
def small_loads():
    """Fitted to 1, 3 and 8 users, and told of no limit."""
    observations = observed(measured([1, 3, 8]))
    return fit(replace(observations, config=replace(observations.config, batch_limit=None, cache_tokens=None)))


def table_of(levels):
    rows = []
    for level in levels:
        figures = f"{level.throughput.requests_s},{level.ttft_ms.p50},{level.tpot_ms.p50}"
        rows.append(f"100..900,16..48,{level.concurrency},,,{figures}\n")
    return HEADER + "".join(rows)
