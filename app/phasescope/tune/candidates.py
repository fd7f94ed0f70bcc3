"""What to try next: the advice at a set-up's limit, with each value chosen by a model of the server.

Only settings of the scheduler and the KV cache are ever changed. None of them alters the model's answers or asks for
more hardware.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.pacing.bracket import By, rounded_load, setting_at
from phasescope.prediction.capacity import find_limit
from phasescope.prediction.caveats import doubts_about
from phasescope.prediction.effects import changed_model
from phasescope.prediction.fit import fit
from phasescope.prediction.observed import Observations
from phasescope.prediction.predict import quick_level
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting
from phasescope.servers.config import WORKER_SETTINGS, Change, SchedulerConfig
from phasescope.servers.engine import Engine
from phasescope.servers.engines import engine_named
from phasescope.tune.command import ServerCommand
from phasescope.tune.trial import Setup

_WORTH_A_START = 1.04  # the predicted gain. A search resolves little less.
_BATCH_FACTORS = (2, 4, 8, 16, 32, 0.5)
_MOST_BATCH = 1024
_CHUNKS = (128, 256, 512, 1024, 2048, 4096, 8192)


@dataclass(eq=False)
class _Plan:
    """Changes that are made in one start."""

    changes: tuple[Change, ...]
    reason: str
    is_judged: bool = False  # the model could tell what they do
    gain: float | None = None  # in capacity, as a factor, if it is worth a start
    load: float = 0  # that capacity

    @property
    def settings(self) -> frozenset[str]:
        return frozenset(change.setting for change in self.changes)


def leads_from(setup: Setup, command: ServerCommand, observations: Observations, demand: Demand, by: By) -> list[Setup]:
    """The most promising first. `command` has the set-up's values, and `observations` are of its first trial."""
    trial = setup.trials[0]
    engine = engine_named(trial.server)
    if not (engine.tunes_itself and trial.search and trial.search.first_failing):
        return []
    config = command.config(engine).overlaid(observations.config)  # the command states what the server may not
    advised = [_Plan((advice.change,), advice.action) for advice in trial.advice if advice.change]
    plans = advised = [plan for plan in advised if _may_try(plan, engine, config)]
    model = _trusted_model(replace(observations, config=config))
    if model:
        present = config.overlaid(model.deployment.config)
        plans = [*advised, *(plan for plan in _other_plans(present) if _may_try(plan, engine, present))]
        _judge(plans, model, demand, by)
    gains = sorted((plan for plan in plans if plan.gain), key=lambda plan: -(plan.gain or 0))
    # What the measurements themselves point to is tried even if the model sees nothing in it.
    guesses = [plan for plan in advised if plan is advised[0] or not plan.is_judged]
    leads: dict[frozenset[str], Setup] = {}
    for plan in (*gains, *guesses):
        values = command.values_for(engine, plan.changes, config, observations.identity.context_tokens)
        predicted = plan.gain and rounded_load(by, trial.load * plan.gain or plan.load)
        leads.setdefault(plan.settings, Setup({**setup.values, **values}, plan.reason, predicted))
    return list(leads.values())


def _may_try(plan: _Plan, engine: Engine, config: SchedulerConfig) -> bool:
    return plan.settings.isdisjoint(WORKER_SETTINGS) and engine.accepts(config, *plan.changes)


def _trusted_model(observations: Observations) -> ServerModel | None:
    try:
        model = fit(observations)
    except InputError:
        return None
    return None if doubts_about(model) else model


def _other_plans(config: SchedulerConfig) -> Iterator[_Plan]:
    """Advice aims at one level, where the best value for capacity may be several steps away."""

    def sizes(setting: str, title: str, values: Sequence[int], now: float) -> list[_Plan]:
        return [
            _Plan((Change(setting, value),), f"{'raise' if value > now else 'lower'} the {title}")
            for value in values
            if value != getattr(config, setting)
        ]

    limit = config.batch_limit or 0
    limits = [int(limit * factor) for factor in _BATCH_FACTORS if 1 <= limit * factor <= _MOST_BATCH]
    batches = sizes("batch_limit", "batch limit", limits, limit)
    chunks = sizes("chunk_tokens", "chunk size", _CHUNKS, config.chunk_tokens or math.inf)
    yield from (*batches, *chunks)
    if not config.mixes_chunks:
        mixing = _Plan((Change("mixed_chunks", True),), "let streams advance between chunks")
        yield mixing
        # Until they mix, smaller chunks do nothing for the streams.
        yield from (_Plan(mixing.changes + chunk.changes, f"{mixing.reason} and {chunk.reason}") for chunk in chunks)
    if not config.caches_prefixes:
        yield _Plan((Change("prefix_cache", True),), "turn on prefix caching")
    # A larger batch puts more prompts into one step, so it may pay only with smaller chunks, and they only with it.
    for batch, chunk in itertools.product(batches, chunks):
        yield _Plan(batch.changes + chunk.changes, f"{batch.reason} and {chunk.reason}")


def _judge(plans: Sequence[_Plan], model: ServerModel, demand: Demand, by: By) -> None:
    """One level rules most plans out: it asks for more than the best so far that changes nothing else would hold."""
    try:
        limit = find_limit(model, demand, by)
    except InputError:
        return
    if limit.failing is None:
        return
    least = max(limit.failing, rounded_load(by, _WORTH_A_START * (limit.passing or 0)))
    to_beat: dict[frozenset[str], float] = {frozenset(): least}
    for plan in plans:
        changed = changed_model(model, plan.changes)
        if changed is None:
            continue
        plan.is_judged = True
        bar = max(load for settings, load in to_beat.items() if settings <= plan.settings)
        try:
            if not quick_level(changed, demand, setting_at(Setting(), by, bar)).passes:
                continue
            found = find_limit(changed, demand, by, start=bar)
        except InputError:
            continue
        if found.passing:
            to_beat[plan.settings] = max(found.failing or 0, rounded_load(by, _WORTH_A_START * found.passing))
            plan.load = found.passing
            plan.gain = found.passing / (limit.passing or limit.failing / 2)
