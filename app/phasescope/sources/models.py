"""Fits a model to files of any kind, or to a run that is still in memory."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from phasescope.analysis.as_run import profile_as_run
from phasescope.analysis.figures.summary import Summary
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.display import plain
from phasescope.prediction.fit import fit
from phasescope.prediction.observe import observe
from phasescope.prediction.observed import Load, Observations
from phasescope.prediction.pooling import pooled
from phasescope.prediction.server_model import ServerModel
from phasescope.sources.model_file import is_model_file, read_model
from phasescope.sources.source import reading
from phasescope.steps.sample import MOST_LEVELS


def model_from(paths: Sequence[Path]) -> ServerModel:
    """A saved model alone is used as it stands. Raises InputError, and says what is missing, if none can be fitted."""
    if len(paths) == 1 and is_model_file(paths[0]):
        return read_model(paths[0])
    return fit(pooled([observe_file(path) for path in paths]))


def observe_run(fold: Fold, builder: SnapshotBuilder | None = None) -> Observations:
    """For `fit`, from the run's latest levels. With the builder that already reads the fold, it takes milliseconds."""
    readings = (builder or SnapshotBuilder(fold)).levels()
    return observe("this run", fold, readings[-MOST_LEVELS:], profile_as_run(fold))


def observe_file(path: Path) -> Observations:
    if is_model_file(path):
        return read_model(path).observations
    return read_measured(path)[0]


def read_measured(path: Path) -> tuple[Observations, Summary]:
    name = path.name.encode(errors="replace").decode()
    with reading(path) as source:
        fold = source.fold()
        builder = source.builder(fold)
        summary = builder.summary()
        if source.tool_result is None:
            observations = observe(name, fold, builder.levels(), profile_as_run(fold))
        else:
            loads = [
                Load(level.setting.concurrency, level.setting.rate, level.arrival, level.burstiness)
                for level in source.tool_result.levels
            ]
            observations = observe(name, fold, builder.levels(), source.info.profile, loads)
    warnings = tuple(replace(each, message=f"In {plain(name)}: {each.message}") for each in summary.warnings)
    return replace(observations, warnings=warnings), summary
