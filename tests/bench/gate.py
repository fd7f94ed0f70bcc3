"""How often the gate at 10% gives each status to an unchanged SIMULATED server, and to one that is 25% slower.

python -m tests.bench.gate [--pairs 100] [--drift 0.04] [--repeats 3] [--other-seed]

Each pair has its own hardware and load, closed or open. The server's speed is drawn anew for each repeat, with
`--drift` as the standard deviation of its logarithm. Each repeat has its own lengths and arrivals, which both runs
share unless `--other-seed` is given.
"""

import argparse
import math
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from msgspec.structs import replace

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.analysis.compare.like_for_like import requests_by_level
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.prediction.as_events import VirtualFold
from phasescope.prediction.level_run import Effort, LevelRun
from phasescope.prediction.server_model import Deployment
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Uniform
from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.hardware import LLAMA_70B
from tests.bench.tuning import vllm_model

EFFORT = Effort(requests=150, tokens=100_000, steps=10_000, cools_down=False)


def recorded(deployment, kind, setting, seed, rng, options):
    folding = VirtualFold(vllm_model(deployment), Profile(classes=(kind,), repeat=options.repeats))
    collector = RowCollector()
    folding.fold = Fold(folding.fold.info, collector)
    if options.other_seed:
        seed = rng.getrandbits(32)
    spans = folding.fold.levels.spans
    for repeat in range(1, options.repeats + 1):
        demand = Demand(Profile(classes=(kind,), seed=10 * seed + repeat))
        level = LevelRun(deployment, demand, [Stage(setting)], EFFORT).on(
            deployment.slowed(math.exp(rng.gauss(0, options.drift)))
        )
        folding.add(level)
        spans[-1].repeat = repeat
    fold = folding.finish()
    return NamedRun("run", SnapshotBuilder(fold).summary(), requests=requests_by_level(fold, collector))


def status_of(gate):
    if gate.regressions:
        return 1
    return 0 if gate.passed else 2


def judge(seed, options):
    rng = random.Random(seed)
    step_s = rng.uniform(0.01, 0.04)
    hardware = replace(
        LLAMA_70B,
        step_ms=1000 * step_s,
        stream_ms=step_s * rng.uniform(5, 40),
        prompt_token_ms=rng.uniform(0.03, 0.15),
        noise=0.03,
    )
    deployment = Deployment(hardware, SchedulerConfig(batch_limit=64, chunk_tokens=rng.choice([512, 2048, 8192])))
    kind = RequestClass(
        input_tokens=Uniform(100, rng.randint(300, 2000)), output_tokens=Uniform(10, rng.randint(20, 60))
    )
    setting = Setting(rng.choice([4, 8, 16, 32]))
    if seed % 2:
        pace = LevelRun(deployment, Demand(Profile(classes=(kind,))), [Stage(setting)], EFFORT).request_time
        setting = Setting(rate=round(rng.uniform(0.2, 0.6) / pace.work_s, 2))
    before, same = (recorded(deployment, kind, setting, seed, rng, options) for _ in "ab")
    slower = recorded(deployment.slowed(1.25), kind, setting, seed, rng, options)
    return [compare_runs([before, after], 0.1).gate for after in (same, slower)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--drift", type=float, default=0.04)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--other-seed", action="store_true")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        seeds = range(options.first_seed, options.first_seed + options.pairs)
        results = list(pool.map(partial(judge, options=options), seeds))
    for name, part in (("closed loop", results[::2]), ("open loop", results[1::2])):
        for server, gates in zip(("unchanged", "slower"), zip(*part, strict=True), strict=True):
            statuses = Counter(map(status_of, gates))
            print(f"SIMULATED, {name}, {server}:", ", ".join(f"status {n} in {statuses[n]}" for n in range(3)))
        losses = [loss for gate, _ in part for loss in gate.regressions + gate.doubts if not loss.excuse]
        print("  held against the unchanged server:", dict(Counter(loss.figure for loss in losses)))
