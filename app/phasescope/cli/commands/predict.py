"""The `predict` command."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from phasescope.analysis.figures.predicted import Splits
from phasescope.cli.options.arguments import load_profile, recording_path, sort_sources, words_argument
from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import Flags, flags_from, predict_flags
from phasescope.cli.options.overrides import with_flags
from phasescope.cli.options.server_settings import WORKER_COUNTS, changes_to
from phasescope.cli.options.specs import search_by
from phasescope.cli.output.progress import Progress
from phasescope.cli.output.results import check_paths, deliver, write_text
from phasescope.cli.output.streams import path_of
from phasescope.errors import BAD_INPUT, InputError
from phasescope.pacing.bracket import setting_at
from phasescope.prediction.against import predict_against
from phasescope.prediction.capacity import LimitSearch
from phasescope.prediction.effects import with_effects
from phasescope.prediction.predict import own_demand
from phasescope.prediction.predict import predict as predict_levels
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.sizing import search_for, stages_around, with_sizing
from phasescope.prediction.splits import find_splits
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, Setting, Stage
from phasescope.session.spec import check_searchable, has_slo
from phasescope.sources.model_file import is_model_file, model_toml
from phasescope.sources.models import model_from, read_measured
from phasescope.workload.validate import check_files, with_trace_user

_MOST_OWN_LEVELS = 12  # of the sources' own loads, when none is asked for
_MOST_LEVELS = 100
_WITH_AGAINST = {"against", "set", "save-model", "slo", "price", "seed", "json", "html", "ascii", "headless"}


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope probe gpu1:8000 && phasescope predict last --concurrency 16,64,256
  phasescope predict last rag --slo ttft=1s,tpot=50ms --for 200users --price 3.5
  phasescope predict run.db --concurrency 64 --set batch_limit=128
  phasescope predict run.db --concurrency 200 --set prefill_workers=2,decode_workers=6
  phasescope predict run.db --slo ttft=1s,tpot=50ms --split 8
  phasescope predict bench-*.json --save-model h100.toml
  phasescope predict h100.toml --against later.db
""",
)
@words_argument("SOURCE... [PROFILE]")
@predict_flags
def predict(words: tuple[str, ...], **parsed: Any) -> None:
    """Predict loads, workloads and flags that were never measured.

    A SOURCE is a recording, another tool's result, a table of levels or a saved model. Several are pooled. With an
    SLO and no load, it finds the highest load that meets the SLO. No server is needed.
    """
    raise click.exceptions.Exit(_run_prediction(words, flags_from(parsed)))


def _run_prediction(words: Sequence[str], flags: Flags) -> int:
    """Returns the exit status."""
    sources, flags = sort_sources(words, flags, is_model_file)
    profile = load_profile(flags.source) if flags.source else None
    later = _later_run(flags, profile)
    inputs = flags.inputs(with_flags(profile or Profile(), _files_of(flags)))
    check_paths(flags.outputs, [*sources, *inputs, *filter(None, [later])])
    with Progress() as progress:
        progress.show_on_terminal("Fitting the model")
        model = model_from(sources)
        if flags.save_model:
            path = path_of(flags.save_model)
            write_text(path, model_toml(model, path.parent.resolve()))
        model = model.changed(changes_to(model.deployment.config, flags.set))
        progress.show_on_terminal("Predicting")
        capacity = None
        splits = None
        if later:
            observations, measured = read_measured(later)
            _check_count(len(observations.levels))
            base = with_flags(Profile(slo=observations.workload.slo), flags)
            predicted = predict_against(model, observations, measured, base)
            summary = predicted.summary
        else:
            demand = _demand(model, profile, flags)
            check_files(demand.profile)
            stages = _stages(demand.profile, flags, own=profile is None)
            if _asks_for_capacity(demand.profile, profile, flags):
                setting = stages[0].setting if len(demand.profile.classes) > 1 and profile else Setting()
                splits, search = _search(model, demand, setting, flags, progress)
                model = search.model
                capacity = search.capacity()
                stages = stages_around(search.limit, setting, capacity)
            predicted = predict_levels(model, demand, stages, around_a_limit=capacity is not None)
            summary = with_effects(predicted.summary, model, demand)
    summary = replace(with_sizing(summary, capacity, flags.sizing), splits=splits)
    delivered = deliver(flags, summary, predicted.snapshot, None)
    return 0 if delivered else BAD_INPUT


def _search(
    model: ServerModel, demand: Demand, setting: Setting, flags: Flags, progress: Progress
) -> tuple[Splits | None, LimitSearch]:
    def show(workers: str) -> None:
        progress.show_on_terminal(f"Predicting {workers}")

    if not flags.split:
        return None, search_for(flags.wanted, model, demand, search_by(flags), setting)
    if any(name in WORKER_COUNTS for settings in flags.set for name, _ in settings):
        raise InputError("--split chooses the workers itself. Take their numbers out of --set.")
    return find_splits(model, demand, search_by(flags), setting, flags.split, show)


def _later_run(flags: Flags, profile: Profile | None) -> Path | None:
    if flags.against is None:
        return None
    others = [name for name in flags.given if name.removeprefix("--") not in _WITH_AGAINST]
    if profile:
        others.append("the profile")
    if others:
        raise InputError(f"--against takes the load and the workload from its run. Drop {' and '.join(others)}.")
    path = recording_path(flags.against)
    if path.suffix.lower() == ".toml":
        raise InputError("--against takes a measurement: a recording, another tool's result or a table of levels.")
    return path


def _files_of(flags: Flags) -> Flags:
    named = {"dataset": flags.every_class.get("dataset")}
    return Flags(top={"trace": flags.top.get("trace")}, every_class=named)


def _demand(model: ServerModel, profile: Profile | None, flags: Flags) -> Demand:
    demand = own_demand(model)
    if profile:
        demand = Demand(profile, demand.context_tokens)
    fields = flags.every_class
    if "trace" in flags.top or fields.keys() & {"input_tokens", "dataset", "prefix_tokens", "turns", "images"}:
        demand = dataclasses.replace(demand, prompts=None)
    if "trace" in flags.top or fields.keys() & {"output_tokens", "dataset"}:
        demand = dataclasses.replace(demand, answers=None)
    chosen = with_flags(demand.profile, flags)
    takes_the_start = chosen.ramp_s is None and not (profile or flags.load.duration_s or flags.load.requests)
    if takes_the_start and any(level.has_waves for level in model.observations.levels):
        chosen = replace(chosen, ramp_s=0)
    shapes = [replace(kind, name="") for kind in chosen.classes]
    if shapes.count(shapes[0]) == len(shapes) > 1:  # the flags have made a table's shapes all alike
        stages = tuple(replace(stage, setting=replace(stage.setting, mix={})) for stage in chosen.stages)
        chosen = replace(chosen, classes=(replace(chosen.classes[0], name="default", weight=1),), stages=stages)
    if chosen.trace and (flags.wanted or flags.by or flags.split) and not _has_load(flags):  # the limit is one of users
        chosen = replace(chosen, stages=(Stage(Setting(1)),))
    return dataclasses.replace(demand, profile=with_trace_user(replace(chosen, seed=chosen.seed or 0)))


def _has_load(flags: Flags) -> bool:
    load = flags.load
    return bool(load.concurrency or load.users or load.rate or load.speed)


def _stages(profile: Profile, flags: Flags, own: bool) -> list[Stage]:
    """A level is predicted in its steady state, unless the command line gives it a length."""
    load = flags.load
    stages = []
    for stage in profile.stages:
        plain = Stage(replace(stage.setting, simulator={}), load.duration_s, load.requests)
        if plain not in stages and not stage.setting.paused:
            stages.append(plain)
    if not stages:
        raise InputError("The profile has only pauses. Give a load with --concurrency or --rate.")
    if own and not _has_load(flags):
        return stages[:: -(-len(stages) // _MOST_OWN_LEVELS)]
    _check_count(len(stages))
    return stages


def _check_count(levels: int) -> None:
    if levels > _MOST_LEVELS:
        raise InputError(f"{levels:,} levels are over the limit of {_MOST_LEVELS} for one prediction.")


def _asks_for_capacity(chosen: Profile, given: Profile | None, flags: Flags) -> bool:
    has_load = _has_load(flags) or bool(chosen.trace and not chosen.trace_user)
    if flag := next((name for name in ("--split", "--for", "--by") if name in flags.given), None):
        if has_load:
            raise InputError(
                f"{flag} makes `predict` look for the limit itself. Drop --concurrency, --users, --rate or --speed."
            )
        check_searchable(
            chosen,
            setting_at(Setting(), search_by(flags), 1),
            f"{flag} starts one. Give an SLO, such as --slo ttft=500ms,tpot=50ms.",
        )
        return True
    if given and given.stages and not (flags.slo or flags.goodput):
        return False
    return not has_load and has_slo(chosen, Setting())
