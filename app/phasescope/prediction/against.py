"""Predicts the levels of a later measurement, and holds each figure against what was measured."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from phasescope.analysis.figures.catalog import COMPARED, MEANS
from phasescope.analysis.figures.predicted import Against, CheckedFigure, CheckedLevel
from phasescope.analysis.figures.summary import Level, RunWarning, Summary
from phasescope.display import counted, plain
from phasescope.errors import InputError
from phasescope.prediction.level_run import as_measured
from phasescope.prediction.observed import Layout, Observations
from phasescope.prediction.pooling import how_servers_differ
from phasescope.prediction.predict import Predicted, predict
from phasescope.prediction.server_model import ServerModel
from phasescope.profile.model import Profile
from phasescope.servers.config import SchedulerConfig


def predict_against(model: ServerModel, later: Observations, measured: Summary, base: Profile) -> Predicted:
    """`later` and `measured` are of one run. Only its loads and lengths reach the model."""
    name = later.sources[0]
    if not later.levels:
        raise InputError(
            f"There is nothing to hold a prediction against in {name}: no level has a few finished requests, their "
            "lengths, and a TPOT or a throughput, with few failures."
        )
    demands, stages = zip(*(as_measured(level, base) for level in later.levels), strict=True)
    predicted = predict(model, demands[0], stages, demands)
    summary = predicted.summary
    pairs = zip(summary.levels, later.levels, strict=True)
    levels = [_checked(level, measured.levels[true.index]) for level, true in pairs]
    assert summary.prediction
    prediction = replace(summary.prediction, against=Against(name, measured.target.simulated, levels))
    warnings = dict.fromkeys([*_warnings(model, later, measured), *summary.warnings, *later.warnings])
    return dataclasses.replace(predicted, summary=replace(summary, prediction=prediction, warnings=list(warnings)))


def _checked(predicted: Level, measured: Level) -> CheckedLevel:
    means = [figure for figure in MEANS if figure.read(measured, "p50").number is None]
    figures = {}
    for figure in (*COMPARED, *means):
        number = figure.read(predicted).number
        true = figure.read(measured)
        ends = predicted.ranges.get(figure.key)
        if number and true.number and ends and not true.lower_bound:
            error = round(number / true.number - 1, 4)
            held = ends[0] <= true.number <= ends[1]
            figures[figure.key] = CheckedFigure(number, ends, true.number, error, held, true.thin)
    return CheckedLevel(measured.label, figures)


def _how_fleets_differ(config: SchedulerConfig, later: Observations) -> str | None:
    ours = Layout.of(config)
    theirs = Layout.of(later.config)
    if later.left_out:
        return f"{plain(later.left_out[0], 60)} was slow or overloaded in that run"
    for name, trait in (("replicas", "replicas"), ("prefill_workers", "prefill workers"), ("routing", "routing")):
        values = (getattr(ours, name), getattr(theirs, name))
        if theirs.workers > 1 and None not in values and values[0] != values[1]:
            return f"they differ in {trait} ({values[0]} and {values[1]})"
    return None


def _warnings(model: ServerModel, later: Observations, measured: Summary) -> Iterator[RunWarning]:
    name = later.sources[0]
    fitted = model.observations
    if {level.timings for level in later.levels} & {level.timings for level in fitted.levels}:
        message = f"The model was fitted to levels of {name}, so their errors are no test of it. Give a later run."
        yield RunWarning("against_a_source", message)
    config = fitted.config.overlaid(model.changes)
    if difference := how_servers_differ(replace(fitted, config=config), later) or _how_fleets_differ(config, later):
        message = f"The model and {name} are of different servers: {difference}. Give a changed flag with --set."
        yield RunWarning("servers_differ", message)
    if measured.source and not all(
        level.load.rate or level.load.users == 1 or level.opens_at_once for level in later.levels
    ):
        message = (
            f"{name} probably counts the moment at which all its users began together, and a prediction is of the "
            "steady state. That raises its mean and its tail of TTFT, most of all with few requests for each user."
        )
        yield RunWarning("opening_burst", message)
    if missing := len(measured.levels) - len(later.levels):
        message = f"This leaves out {counted(missing, 'level')} of {name}, with too few answers or other settings."
        yield RunWarning("missing_levels", message)
