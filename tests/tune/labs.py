"""Labs with no server: one that is told each set-up's capacity, and one that runs the scheduler in virtual time."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, Sizing
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.events import SearchResult, ServerConfig
from phasescope.prediction.as_events import VirtualFold
from phasescope.prediction.level_run import LevelRun
from phasescope.prediction.observed import Identity, Observations
from phasescope.prediction.predict import QUICK_EFFORT
from phasescope.prediction.server_model import Engine, Misfit, ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import MAX_USERS, Profile, Setting, Stage
from phasescope.servers import vllm
from phasescope.session import trials
from phasescope.simulator.hardware import Hardware
from phasescope.sources.models import observe_run
from phasescope.tune.candidates import leads_from
from phasescope.tune.command import ServerCommand
from phasescope.tune.outcome import Outcome, with_results
from phasescope.tune.trial import Trial, trial_of


class ToldLab:
    """`capacity(values, start)` gives the users held, or None for a server that fails. A trial takes a minute."""

    def __init__(self, capacity, budget_s=math.inf, leads=lambda setup: []):
        self.capacity, self.left_s, self.leads, self.order = capacity, budget_s, leads, []
        self.budget_left = 1

    def measure(self, setup, round_number, aim):
        users = self.capacity(setup.values, len(self.order))
        self.order.append(next(iter(setup.values.values()), None))
        self.left_s -= 60
        if users is None:
            return Trial(round=round_number, seconds=60, error="It failed.\nout of memory")
        if aim.floor and users < aim.floor:
            search = SearchResult("concurrency", None, round(aim.floor), True)
            return Trial(round=round_number, seconds=60, search=search, dropped=True)
        search = SearchResult("concurrency", users or None, users + 1, True)
        capacity = Capacity(by="concurrency", best=users, output_tok_s=10 * users) if users else None
        return Trial(round=round_number, seconds=60, search=search, capacity=capacity)


def outcome_of(tuner):
    empty = Outcome(started_at="", workload="", slo="TTFT ≤ 1 s", by="concurrency", folder="", budget_s=1)
    return with_results(empty, tuner, Sizing(), lambda values: (values, "serve"))


def vllm_model(engine):
    observations = Observations(("truth",), Identity("m", None, "vllm"), ServerConfig(), (), (), Profile(), None)
    return ServerModel(engine, Misfit(0, 0, 0, ""), observations)


@dataclass
class VirtualLab:
    """The real search, fold, verdicts, fit and leads, on a simulated vLLM."""

    hardware: Hardware
    profile: Profile
    command: ServerCommand
    cache_tokens: int = 2**20
    budget_left = 1
    left_s = math.inf

    def __post_init__(self):
        self.folds = {}

    def model(self, values):
        command = self.command.with_values(values)
        limits = replace(
            command.config(vllm.ENGINE),
            cache_tokens=self.cache_tokens,
            prefix_cache="--no-enable-prefix-caching" not in command.words,
        )
        return vllm_model(Engine(self.hardware, limits))

    def measure(self, setup, round_number, aim):
        model = self.model(setup.values)
        demand = Demand(replace(self.profile, seed=round_number))
        folding = VirtualFold(model, demand.profile)
        builder = SnapshotBuilder(folding.fold)
        search = trials.Trials("concurrency", 1, MAX_USERS, predicted=aim.expected, floor=aim.floor)
        while (users := search.next_load()) is not None:
            setting = Setting(int(users))
            folding.add(LevelRun(model.engine, demand, [Stage(setting)], QUICK_EFFORT).on(model.engine))
            search.add(trials.Trial(users, builder.levels()[-1][0]))
        fold = folding.finish()
        fold.search = search.result()
        self.folds.setdefault(setup, fold)
        return trial_of(SnapshotBuilder(fold).summary(), round_number, 60, None, aim.floor)

    def leads(self, setup):
        command = self.command.with_values(setup.values)
        return leads_from(setup, command, observe_run(self.folds[setup]), Demand(self.profile), "concurrency")
