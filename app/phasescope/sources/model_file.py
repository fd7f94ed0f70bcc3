"""A fitted model as a TOML file that people can read and edit."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli
import tomli_w
from msgspec import Meta, Struct

from phasescope.analysis.figures.summary import RunWarning
from phasescope.display import plain
from phasescope.prediction.observed import Identity, Lengths, MeasuredLevel, Observations
from phasescope.prediction.server_model import Deployment, Misfit, ServerModel
from phasescope.profile.model import Target
from phasescope.profile.read import embedded_profile
from phasescope.profile.source import fault_in, parse_toml, read_text
from phasescope.profile.write import profile_toml
from phasescope.servers.config import SchedulerConfig, checked_config
from phasescope.sources.recording.vetting import plain_fields
from phasescope.steps.cost import StepCost
from phasescope.steps.timings import LoneRequest

FORMAT = 2  # it adds keys to format 1, and changes none
FORMAT_KEY = "model_format"

_HEADING = """\
# A model of a server, for `phasescope predict`. It holds fitted costs, not measurements of any load.
# [costs] and [limits] are used as they stand here. The rest is what they were fitted to.
"""
_NUMBERS = re.compile(r"\[\n((?: +[-+.e0-9]+,\n)+) *\]")
_MOST_LEVELS = 1000


class _File(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    model_format: int
    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    inferred: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    lone_requests: tuple[LoneRequest, ...] = ()
    warnings: tuple[RunWarning, ...] = ()
    costs: StepCost
    limits: dict[str, Any] = {}
    misfit: Misfit
    server: Identity = Identity()
    config: SchedulerConfig = SchedulerConfig()
    workload: dict[str, Any] = {}
    lengths: Lengths | None = None
    reasoning_shares: tuple[Annotated[float, Meta(ge=0, le=1)], ...] | None = None
    level: Annotated[tuple[MeasuredLevel, ...], Meta(min_length=1, max_length=_MOST_LEVELS)]


def is_model_file(path: Path) -> bool:
    """As against a profile. Raises InputError for a .toml file that cannot be read."""
    return path.suffix.lower() == ".toml" and FORMAT_KEY in parse_toml(path, read_text(path))


def model_toml(model: ServerModel, folder: Path) -> str:
    """`folder` is where the file will be, since the workload's paths are relative to it."""
    observations = model.observations
    costs: dict[str, Any] = {
        name: float(f"{cost:.5g}") for name, cost in msgspec.to_builtins(model.deployment.cost).items()
    }
    workload = msgspec.structs.replace(observations.workload, target=Target(), description="")
    contents = _File(
        model_format=FORMAT,
        sources=observations.sources,
        inferred=model.inferred,
        left_out=observations.left_out,
        lone_requests=observations.lone_requests,
        warnings=observations.warnings,
        costs=msgspec.convert(costs, StepCost, strict=False),
        limits=model.deployment.config.known(),
        misfit=model.misfit,
        server=observations.identity,
        config=observations.config,
        workload=tomli.loads(profile_toml(workload, folder)),
        lengths=observations.lengths,
        reasoning_shares=observations.reasoning_shares or None,
        level=observations.levels,
    )
    return _HEADING + _with_numbers_in_rows(tomli_w.dumps(_without_none(msgspec.to_builtins(contents))))


def read_model(path: Path) -> ServerModel:
    document = parse_toml(path, read_text(path))
    version = document.get(FORMAT_KEY)
    if version not in range(1, FORMAT + 1):
        found = f"a model of format {plain(repr(version), 20)}, and this one reads 1 to {FORMAT}"
        raise fault_in(path, None, f"{found}; upgrade phasescope, or fit it again from its sources")
    try:
        contents = msgspec.convert(plain_fields(document), _File)
        limits = checked_config(contents.limits)
    except ValueError as fault:
        raise fault_in(path, None, f"{plain(str(fault))}; correct it, or save the model again") from None
    workload = msgspec.structs.replace(embedded_profile(path, "workload", contents.workload), name="")
    observations = Observations(
        contents.sources,
        contents.server,
        contents.config,
        contents.level,
        contents.lone_requests,
        workload,
        contents.lengths,
        contents.warnings,
        contents.left_out,
        reasoning_shares=contents.reasoning_shares or (),
    )
    # Older files do not repeat this under [limits].
    deployment = Deployment(contents.costs, SchedulerConfig(mixed_chunks=contents.config.mixed_chunks).overlaid(limits))
    inferred = tuple(name for name in contents.inferred if name in contents.limits)
    return ServerModel(deployment, contents.misfit, observations, inferred)


def _without_none(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_without_none(item) for item in value]
    return value


def _with_numbers_in_rows(text: str) -> str:
    """The library gives each number of an array a line of its own."""
    return _NUMBERS.sub(lambda found: f"[{' '.join(found[1].split()).removesuffix(',')}]", text)
