"""Self-led tuning on seeded SIMULATED servers, against the best of a full grid.

python -m tests.bench.tuning [--first-seed 100] [--servers 20]

The method was developed on the seeds below 100. The grid and the tuner's winner are both measured by the same search,
on the same lengths, which the tuner has not seen.
"""

import argparse
import itertools
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.prediction.as_events import VirtualFold
from phasescope.prediction.capacity import find_limit
from phasescope.prediction.level_run import LevelRun
from phasescope.prediction.observed import Identity, Observations
from phasescope.prediction.predict import QUICK_EFFORT, quick_level
from phasescope.prediction.server_model import Deployment, Misfit, ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import MAX_USERS, Profile, RequestClass, Setting, Slo, Stage, Uniform
from phasescope.servers import vllm
from phasescope.servers.config import SchedulerConfig
from phasescope.session import trials
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.sources.models import observe_run
from phasescope.steps.cost import StepCost
from phasescope.tune.candidates import leads_from
from phasescope.tune.command import ServerCommand
from phasescope.tune.trial import trial_of
from phasescope.tune.tuner import Tuner

BATCHES = (2, 4, 8, 16, 32, 64, 128, 256)
CHUNKS = (256, 512, 1024, 2048, 4096, 8192)
UNSEEN_SEED = 999


def vllm_model(deployment):
    observations = Observations(("truth",), Identity("m", None, "vllm"), SchedulerConfig(), (), (), Profile(), None)
    return ServerModel(deployment, Misfit(0, 0, 0, ""), observations)


@dataclass
class VirtualLab:
    """The real search, fold, verdicts, fit and leads, on a simulated vLLM."""

    hardware: StepCost
    profile: Profile
    command: ServerCommand
    cache_tokens: int = 2**20
    left_s = 10**9  # no budget binds

    def __post_init__(self):
        self.folds = {}

    def model(self, values):
        command = self.command.with_values(values)
        limits = replace(
            command.config(vllm.ENGINE),
            cache_tokens=self.cache_tokens,
            prefix_cache="--no-enable-prefix-caching" not in command.words,
        )
        return vllm_model(Deployment(self.hardware, limits))

    def measure(self, setup, round_number, aim):
        model = self.model(setup.values)
        demand = Demand(replace(self.profile, seed=round_number))
        folding = VirtualFold(model, demand.profile)
        builder = SnapshotBuilder(folding.fold)
        search = trials.Trials("concurrency", 1, MAX_USERS, predicted=aim.expected, floor=aim.floor)
        while (users := search.next_load()) is not None:
            setting = Setting(int(users))
            folding.add(LevelRun(model.deployment, demand, [Stage(setting)], QUICK_EFFORT).on(model.deployment))
            search.add(trials.Trial(users, builder.levels()[-1][0]))
        fold = folding.finish()
        fold.search = search.result()
        self.folds.setdefault(setup, fold)
        return trial_of(SnapshotBuilder(fold).summary(), round_number, 60, None, aim.floor)

    def leads(self, setup):
        command = self.command.with_values(setup.values)
        return leads_from(setup, command, observe_run(self.folds[setup]), Demand(self.profile), "concurrency")


def lab_of(seed):
    rng = random.Random(seed)

    def between(low, high):
        return low * (high / low) ** rng.random()

    step_s = between(0.008, 0.04)
    token_s = step_s * between(0.001, 0.005)
    hardware = replace(
        LLAMA_70B,
        step_ms=1000 * step_s,
        stream_ms=1000 * step_s * between(0.01, 0.06),
        context_token_ms=2e-5,
        prompt_step_ms=1000 * step_s * between(0.1, 0.6),
        prompt_token_ms=1000 * token_s,
        attention_ms=0.02 * token_s,
        noise=0.03,
    )
    prompt = round(between(200, 2500))
    answer = round(between(16, 60))
    prefix = round(prompt * rng.choice([0, 0.5, 0.8]))
    kind = RequestClass(
        input_tokens=Uniform(round(0.85 * prompt), round(1.3 * prompt)),
        output_tokens=Uniform(answer // 2, 3 * answer // 2),
        prefix_tokens=prefix,
    )
    alone_s = 2 * step_s + 1.3 * prompt * token_s
    slo = Slo(ttft_ms=1000 * alone_s * between(3, 10), tpot_ms=1000 * step_s * between(2, 5))
    if rng.random() < 0.3:
        slo = replace(slo, stall_ms=1000 * (step_s * 4 + token_s * between(700, 3000)))
    command = f"vllm serve m --max-num-seqs {rng.choice([2, 4, 8, 256])} --max-num-batched-tokens {rng.choice(CHUNKS)}"
    command += " --no-enable-prefix-caching" * (rng.random() < 0.5)
    return VirtualLab(hardware, Profile(classes=(kind,), slo=slo), ServerCommand.parse(command))


def capacity(lab, values, above=0):
    """0 if it is not above that."""
    model, demand = lab.model(values), Demand(replace(lab.profile, seed=UNSEEN_SEED))
    if above and not quick_level(model, demand, Setting(above + 1)).passes:
        return 0
    return find_limit(model, demand, "concurrency", start=above + 1 if above else None).passing or 0


def judge(seed):
    lab = lab_of(seed)
    tuner = Tuner(lab, [])
    tuner.run()
    best = tuner.ranking().best
    found = capacity(lab, best.values)
    top, top_values = 0, None
    for batch, chunk in itertools.product(reversed(BATCHES), CHUNKS):  # prefix caching never costs anything here
        values = {"--max-num-seqs": batch, "--max-num-batched-tokens": chunk, "--enable-prefix-caching": True}
        top, top_values = max((top, top_values), (capacity(lab, values, top), (batch, chunk)), key=lambda each: each[0])
    starts = sum(len(setup.trials) for setup in tuner.setups)
    print(
        f"seed {seed}: from {capacity(lab, {})} to {found} users, the grid's best {top} at {top_values}; "
        f"{len(tuner.setups)} starts, {starts} with the finals; {best.values}",
        flush=True,
    )
    return found >= 0.95 * top, len(tuner.setups), starts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--servers", type=int, default=20)
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(judge, range(options.first_seed, options.first_seed + options.servers)))
    near, searched, starts = zip(*results, strict=True)
    reached = sum(is_near and count <= 8 for is_near, count in zip(near, searched, strict=True))
    print(f"SIMULATED: {reached} of {len(results)} within 5% of the grid's best, in at most 8 starts before the finals")
    print(f"starts before the finals: median {median(searched)}, most {max(searched)}")
    print(f"starts with the finals: median {median(starts)}, most {max(starts)}")
