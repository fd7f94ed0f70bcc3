"""How near `predict --split 8` comes to the best split of SIMULATED workers. About ten minutes.

uv run python -m tests.bench.splits [development | held-out] [COUNT]

Each seed draws a server, a workload and an SLO. The model is fitted to three light loads on one undivided worker. The
truth comes from running every split at the server's true costs, with a driver and a judge of its own, for far longer
than a prediction runs. Both use the same scheduler, so this tests the fit and the search, and not whether real workers
behave like that scheduler. Change the method with only the development seeds in view.
"""

import math
import random
import sys
import time
from statistics import mean, median

from msgspec.structs import replace

from phasescope.prediction.fit import fit
from phasescope.prediction.splits import find_splits
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, RequestClass, Setting, Slo, Uniform
from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.simulator.request import Request
from tests.dials import VirtualDial
from tests.prediction.servers import observed
from tests.simulator.loads import config
from tests.virtual import drive

WORKERS = 8
FIRST_SEEDS = {"development": 0, "held-out": 1000}
_PRECISION = 1.02
_JUDGED_REQUESTS = 1000


class Setup:
    def __init__(self, seed):
        rng = random.Random(seed)

        def between(low, high):
            return math.exp(rng.uniform(math.log(low), math.log(high)))

        decode, prefill = between(0.3, 1.5), between(0.5, 3)
        self.cost = replace(
            LLAMA_70B.slowed(decode),
            stream_ms=LLAMA_70B.stream_ms * decode * between(0.7, 3),
            prompt_step_ms=LLAMA_70B.prompt_step_ms * decode * between(0.1, 1),
            prompt_token_ms=LLAMA_70B.prompt_token_ms * decode * prefill,
            overhead_ms=between(1, 30),
            noise=rng.uniform(0.01, 0.06),
        )
        self.config = config(
            batch_limit=rng.choice([16, 32, 64]),
            chunked_prefill=rng.random() < 0.5,
            chunk_tokens=rng.choice([1024, 2048, 8192]),
            cache_tokens=2_000_000,
        )
        self.routing = rng.choice(["round_robin", "random", "least_loaded"])
        prompt, answer = round(between(400, 6000)), round(between(24, 160))
        self.kind = RequestClass(
            "chat", 1, Uniform(prompt // 2, prompt * 3 // 2), Uniform(answer // 2, answer * 3 // 2)
        )
        prefill_s, gap_s = self.cost.prefill_s([(0, prompt * 3 // 2)]), self.cost.decode_s(1, prompt)
        self.slo = Slo(1000 * (prefill_s + gap_s) * between(2.5, 10), 1000 * gap_s * between(1.25, 3))
        self.request_s = prefill_s + answer * gap_s

    def predicted(self):
        dial = VirtualDial(1, classes=(self.kind,), hardware=self.cost, config=self.config)
        for users in (1, 3, 8):
            dial.run(12 * self.request_s, concurrency=users)
        model = fit(observed(dial)).changed(SchedulerConfig(routing=self.routing))
        demand = Demand(Profile(classes=(self.kind,), slo=self.slo))
        return find_splits(model, demand, "concurrency", Setting(), WORKERS, lambda _: None)[0]

    def true_limit(self, prefill_workers, start):
        low, high, users = 0, math.inf, max(1, start)
        while high > max(low + 1, _PRECISION * low):
            if self._passes(prefill_workers, users):
                low = users
            else:
                high = users
            users = math.ceil(1.4 * low) if high == math.inf else (low + high) // 2 if low else int(high / 1.4)
        return low

    def _passes(self, prefill_workers, users):
        layout = {"replicas": WORKERS - prefill_workers, "prefill_workers": prefill_workers, "routing": self.routing}
        fleet = Fleet(replace(self.config, **layout), self.cost, 7, every_token=False)
        rng, prompts, answers = random.Random(7), self.kind.input_tokens, self.kind.output_tokens
        unjudged, sent = 3 * users, []
        last = unjudged + max(_JUDGED_REQUESTS, 3 * users)

        def new(at_s):
            sent.append(Request(at_s, rng.randint(prompts.min, prompts.max), rng.randint(answers.min, answers.max)))
            return sent[-1]

        def follow_up(_):
            if len(sent) > last and all(request.finished for request in reversed(sent[unjudged:last])):
                raise StopIteration
            return new(fleet.now_s)

        try:
            drive(fleet, [new(2 * self.request_s * user / users) for user in range(users)], math.inf, follow_up)
        except StopIteration:
            return mean(map(self._meets_slo, sent[unjudged:last])) >= self.slo.attainment

    def _meets_slo(self, request):
        times_s = request.token_times_s
        tpot_s = (times_s[-1] - times_s[0]) / (len(times_s) - 1)
        return 1000 * request.ttft_s <= self.slo.ttft_ms and 1000 * tpot_s <= self.slo.tpot_ms


def outcome(seed):
    setup = Setup(seed)
    began_s = time.process_time()
    splits = setup.predicted()
    predicted_s = time.process_time() - began_s
    limits = [setup.true_limit(0, 100)]
    for prefill_workers in range(1, WORKERS):
        limits.append(setup.true_limit(prefill_workers, limits[-1]))
    best = max(range(1, WORKERS), key=limits.__getitem__)
    chosen = splits.best.prefill_workers
    print(
        f"seed {seed}: true limits {limits}; chose {chosen} at {splits.best.best}, undivided {splits.undivided.best}, "
        f"beats {splits.beats_undivided}; {predicted_s:.1f} s",
        flush=True,
    )
    return {
        "off": abs(chosen - best),
        "kept": limits[chosen] / limits[best],
        "errors": [
            abs((each.best or 0) / limits[each.prefill_workers] - 1) for each in (splits.best, splits.undivided)
        ],
        "beats": (splits.beats_undivided, limits[best] > limits[0]),
        "seconds": predicted_s,
    }


def report(outcomes):
    errors = sorted(error for each in outcomes for error in each["errors"])
    told = [said == true for said, true in (each["beats"] for each in outcomes) if said is not None]
    off = [each["off"] for each in outcomes]
    pays = sum(true for _, true in (each["beats"] for each in outcomes))
    print(f"{len(off)} set-ups: the best split in {off.count(0)}, and one worker away in {off.count(1)}.")
    print(f"The choice holds at least {min(each['kept'] for each in outcomes):.0%} of the best one's users.")
    print(f"Limits are off by {median(errors):.1%} at the median and {errors[-1]:.0%} at most.")
    print(f"Dividing truly pays in {pays}. Whether it does was told in {len(told)}, and rightly in {sum(told)}.")
    print(f"A fit and a search take {median(each['seconds'] for each in outcomes):.1f} s at the median.")


if __name__ == "__main__":
    first = FIRST_SEEDS[sys.argv[1]]
    report([outcome(seed) for seed in range(first, first + int(sys.argv[2] if sys.argv[2:] else 16))])
