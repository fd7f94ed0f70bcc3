"""How often the gate at 10% fails an unchanged SIMULATED server, and how often it catches one that is 25% slower.

python -m tests.bench.gate [--pairs 100] [--drift 0.04] [--repeats 3]

Each pair has its own hardware and load, closed or open. The server's speed is drawn anew for each repeat, with
`--drift` as the standard deviation of its logarithm, and each repeat has its own lengths and arrivals.
"""

import argparse
import math
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from phasescope.analysis.compare.comparison import NamedRun, compare_runs
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.prediction.as_events import VirtualFold
from phasescope.prediction.level_run import LevelRun
from phasescope.prediction.ranges import slowed
from phasescope.prediction.server_model import Engine, Limits
from phasescope.prediction.traffic import Demand
from phasescope.prediction.trial import Effort, Pace
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Uniform
from phasescope.simulator.hardware import Hardware
from tests.tuning.labs import vllm_model

EFFORT = Effort(requests=150, tokens=100_000, steps=10_000, cools_down=False)


def recorded(engine, kind, setting, rng, options):
    folding = VirtualFold(vllm_model(engine), Profile(classes=(kind,), repeat=options.repeats))
    spans = folding.fold.levels.spans
    for repeat in range(1, options.repeats + 1):
        demand = Demand(Profile(classes=(kind,), seed=rng.getrandbits(32)))
        level = LevelRun(engine, demand, Stage(setting), EFFORT).on(slowed(engine, rng.gauss(0, options.drift)))
        folding.add(setting, level)
        spans[-1].repeat = repeat
    return NamedRun("run", SnapshotBuilder(folding.finish()).summary())


def judge(seed, options):
    rng = random.Random(seed)
    step_s = rng.uniform(0.01, 0.04)
    hardware = Hardware(step_s, step_s * rng.uniform(0.005, 0.04), prompt_token_s=rng.uniform(3e-5, 1.5e-4), noise=0.03)
    engine = Engine(hardware, Limits(batch_limit=64, chunk_tokens=rng.choice([512, 2048, 8192])))
    kind = RequestClass(
        input_tokens=Uniform(100, rng.randint(300, 2000)), output_tokens=Uniform(10, rng.randint(20, 60))
    )
    setting = Setting(rng.choice([4, 8, 16, 32]))
    if seed % 2:
        pace = Pace.of(engine, LevelRun(engine, Demand(Profile(classes=(kind,))), Stage(setting), EFFORT).lengths)
        setting = Setting(rate=round(rng.uniform(0.2, 0.6) / pace.work_s, 2))
    before, same = (recorded(engine, kind, setting, rng, options) for _ in "ab")
    slower = recorded(slowed(engine, math.log(1.25)), kind, setting, rng, options)
    gates = [compare_runs([before, after], 0.1).gate for after in (same, slower)]
    assert not any(gate.unchecked for gate in gates)
    return [bool(gate.regressions) for gate in gates]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--drift", type=float, default=0.04)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        seeds = range(options.first_seed, options.first_seed + options.pairs)
        results = list(pool.map(partial(judge, options=options), seeds))
    for name, part in (("all", results), ("closed loop", results[::2]), ("open loop", results[1::2])):
        false_alarms, caught = map(sum, zip(*part, strict=True))
        print(f"SIMULATED, {name}: of {len(part)} pairs, {false_alarms} unchanged failed, and {caught} slower did")
