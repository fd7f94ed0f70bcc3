"""Predicts levels: the scheduler runs them in virtual time, and the fold reads them as it reads a real run."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.figures.predicted import Prediction
from phasescope.analysis.figures.summary import Level, RunWarning, Summary
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.curve import curve_of
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.events import MAX_REPLICA_NAMES
from phasescope.prediction.as_events import VirtualFold
from phasescope.prediction.caveats import assumptions, basis_text, distance_text, doubts_about
from phasescope.prediction.level_run import (
    Effort,
    LevelRun,
    begins_in_a_wave,
    is_steady,
    level_of,
    load_of,
    opened_at_once,
)
from phasescope.prediction.limits import other_limits
from phasescope.prediction.observed import MeasuredLevel
from phasescope.prediction.ranges import NINE_IN_TEN, Uncertainty, ranges_of
from phasescope.prediction.readout import Readout
from phasescope.prediction.server_model import Deployment, ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting, Stage

FULL_EFFORT = Effort(requests=400, tokens=300_000, steps=30_000)
QUICK_EFFORT = Effort(requests=300, tokens=100_000, steps=10_000)  # where many levels are tried

_ABOUT_THE_RUN_ITSELF = ("unanswered", "short_level")  # warnings that a virtual level earns only by being cut off
_WAVES = RunWarning(
    "waves",
    "The users begin together and get answers of one length, as in other tools' runs, so they come back in waves. "
    "That raises TTFT far above what people see. Give a range of --output-tokens, or a --think-time.",
)


@dataclass(frozen=True)
class Predicted:
    summary: Summary
    snapshot: Snapshot


@dataclass(frozen=True)
class QuickLevel:
    """With no ranges, and no figures of single replicas."""

    level: Level
    state: MeasuredLevel  # as one replica has it
    overloaded: bool

    @property
    def passes(self) -> bool:
        return bool(self.level.slo and self.level.slo.met and not self.overloaded)


def own_demand(model: ServerModel) -> Demand:
    """The workload of the model's sources."""
    observations = model.observations
    lengths = observations.lengths
    demand = Demand(observations.workload, observations.identity.context_tokens)
    if lengths is None:
        return demand
    return dataclasses.replace(
        demand, prompts=lengths.prompts, answers=lengths.answers, cached_share=lengths.cached_share
    )


def quick_level(
    model: ServerModel,
    demand: Demand,
    setting: Setting,
    deployment: Deployment | None = None,
    effort: Effort = QUICK_EFFORT,
) -> QuickLevel:
    """`deployment` takes the place of the model's own."""
    deployment = deployment or model.deployment
    run = LevelRun(deployment, demand, [Stage(setting)], effort)
    virtual = run.on(deployment)
    folding = VirtualFold(model, demand.profile)
    folding.add(virtual, by_replica=False)
    level, _ = SnapshotBuilder(folding.finish()).levels()[0]
    (readout,) = run.readouts_of(virtual)
    state = level_of(readout, load_of(setting, demand.profile, readout), deployment)
    return QuickLevel(folding.level_in_true_time(level), state, bool(setting.rate) and readout.backlog_grows)


def predict(
    model: ServerModel,
    demand: Demand,
    stages: Sequence[Stage],
    by_level: Sequence[Demand] = (),
    *,
    around_a_limit: bool = False,
) -> Predicted:
    """Raises InputError for a load that is too large, or a request that the KV cache could never hold.

    `by_level` gives each level a workload of its own, and an empty server.
    """
    deployment = model.deployment
    uncertainty = Uncertainty(model)
    folding = VirtualFold(model, replace(demand.profile, stages=tuple(stages)))
    states = []
    readouts = []
    in_waves = False
    # The very runs that found the limit, since longer ones could fall on its other side.
    effort = QUICK_EFFORT if around_a_limit else FULL_EFFORT
    groups = [[stage] for stage in stages] if by_level or is_steady(stages[0]) else [stages]
    for together, sent in zip(groups, by_level or [demand] * len(groups), strict=True):
        run = LevelRun(deployment, sent, together, effort)
        virtual = run.on(deployment)
        folding.add(virtual, by_replica=deployment.config.workers <= MAX_REPLICA_NAMES)
        middles = run.readouts_of(virtual)
        for stage, middle in zip(together, middles, strict=True):
            states.append(level_of(middle, load_of(stage.setting, sent.profile, middle), deployment))
            doubt = uncertainty.at(states[-1])
            factors = (math.exp(-NINE_IN_TEN * doubt.step), math.exp(NINE_IN_TEN * doubt.step))
            alone = LevelRun(deployment, demand, [stage], FULL_EFFORT) if len(together) > 1 else run
            if stage.setting.open_loop or run.lengths.think_time_s:
                extremes = [alone.readouts_on(deployment.slowed(factor))[0] for factor in factors]
            else:  # the server alone sets the pace of everything
                extremes = [middle.stretched(factor) for factor in factors]
            for config in other_limits(model, states[-1]):
                extremes += map(alone.readouts_on(Deployment(deployment.cost, config))[0].stretched, factors)
            if begins_in_a_wave(sent.profile, stage.setting, run.lengths):
                in_waves = True
                extremes += [each.stretched(factor) for each in _other_starts(model, sent, stage) for factor in factors]
            readouts.append((middle, extremes, doubt))
    builder = SnapshotBuilder(folding.finish())
    summary = folding.in_true_time(builder.summary())
    levels = []
    for level, state, (middle, extremes, doubt) in zip(summary.levels, states, readouts, strict=True):
        ranges = ranges_of(level, middle, extremes, doubt)
        levels.append(replace(level, ranges=ranges, noise={}, extrapolation=distance_text(model, state)))
    overloaded = [level for level, (middle, _, _) in zip(levels, readouts, strict=True) if middle.backlog_grows]
    doubts = doubts_about(model)
    warnings = [
        *doubts,
        *_level_warnings(levels, [level for level in overloaded if level.rate]),
        *[_WAVES] * in_waves,
        *assumptions(model, demand.profile, states),
        *model.observations.warnings,
        *(warning for warning in summary.warnings if warning.kind not in _ABOUT_THE_RUN_ITSELF),
    ]
    prediction = Prediction(
        sources=list(model.observations.sources),
        ttft_error=model.misfit.ttft,
        tpot_error=model.misfit.tpot,
        changes=model.typed_changes,
        basis=basis_text(model),
        doubts=[doubt.message for doubt in doubts],
    )
    target = replace(summary.target, predicted=True)
    summary = replace(summary, target=target, levels=levels, noise={}, warnings=warnings, prediction=prediction)
    return Predicted(summary, dataclasses.replace(builder.snapshot(), levels=levels, curve=curve_of(levels)))


def _other_starts(model: ServerModel, demand: Demand, stage: Stage) -> Iterator[Readout]:
    """Trifles decide whether users who begin together stay in waves. These are with none, and with larger ones."""
    deployment = model.deployment
    spread = dataclasses.replace(demand, profile=replace(demand.profile, ramp_s=None))
    yield from LevelRun(deployment, spread, [Stage(stage.setting)], FULL_EFFORT).readouts_on(deployment)
    if is_steady(stage):
        requests = max(level.requests or 0 for level in model.observations.levels)
        demand, stage = opened_at_once(demand, stage, max(requests, 2 * round(stage.setting.load)))
    later = replace(deployment.cost, admission_steps=deployment.cost.admission_steps + 1)
    yield from LevelRun(deployment, demand, [stage], FULL_EFFORT).readouts_on(Deployment(later, deployment.config))


def _level_warnings(levels: Sequence[Level], overloaded: Sequence[Level]) -> list[RunWarning]:
    warnings = []
    for level in levels:
        if level.extrapolation:
            warnings.append(RunWarning("far_from_measured", f"The level of {level.label} is {level.extrapolation}."))
    if overloaded:
        message = (
            f"At {', '.join(level.label for level in overloaded)}, requests arrive faster than the server finishes "
            "them. Latency then grows for as long as the load lasts, so those figures are only a moment of it."
        )
        warnings.append(RunWarning("overloaded", message))
    return warnings
