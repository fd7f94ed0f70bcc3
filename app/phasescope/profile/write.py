"""A Profile as TOML that is fit to edit and to share: no defaults and no secrets."""

import json
import os
import re
from pathlib import Path
from typing import Any

import tomli_w
from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace

from phasescope.profile.model import PUBLIC_PARAMETERS, Profile, RequestClass, Setting, Slo, Stage, Target
from phasescope.profile.options import OPTIONS
from phasescope.profile.values import duration_text

_PATH_FIELDS = {option.field for option in OPTIONS if option.is_path}
_FARTHEST_PARENT = 2  # a path that climbs further is unlikely to move with the profile
_SHORTEST_STAGE_S = 0.001

Table = dict[str, Any]


def profile_toml(profile: Profile, folder: Path) -> str:
    """`folder` is where the file will be, since its paths are relative to it."""
    if profile.arrival != "gamma":
        profile = replace(profile, burstiness=1)
    top = _changed(profile, Profile(), folder, skip=("name", "target", "slo", "classes", "stages", "trace_user"))
    target = _without_secrets(profile.target)
    classes = tuple(replace(kind, headers=UNSET) for kind in profile.classes)
    sections = [_section("", top)]
    if target != profile.target or classes != profile.classes:
        sections.append("# Headers and secrets are not saved. Give them again with --header, --api-key or the URL.\n")
    if target != Target():
        sections.append(_section("[target]", _target(target, folder)))
    if profile.slo != Slo():
        sections.append(_section("[slo]", _slo(profile.slo, Slo().attainment)))
    if classes != Profile().classes:
        unnamed = RequestClass("") if len(classes) > 1 else RequestClass()
        sections += (_section("[[class]]", _changed(kind, unnamed, folder)) for kind in classes)
    sections += (_section("[[stage]]", _stage(stage, profile, folder)) for stage in profile.stages)
    return "\n".join(filter(None, sections)) or "# Every key has its default.\n"


def _without_secrets(target: Target) -> Target:
    body = {key: value for key, value in target.extra_body.items() if key != "api_key"}
    return replace(target, headers={}, extra_body=body).at(*filter(None, map(_public_url, target.urls)))


def _target(target: Target, folder: Path) -> Table:
    table = _changed(target, Target(), folder, skip=("more_urls",))
    if target.more_urls:
        table["url"] = list(target.urls)
    return table


def _public_url(url: str) -> str:
    """Any part of a query may be a key, so only parameters known to be harmless stay."""
    address, _, query = url.partition("#")[0].partition("?")
    address = re.sub(r"^(\w+://)?[^/]*@", r"\1", address)
    kept = "&".join(part for part in query.split("&") if part.partition("=")[0].lower() in PUBLIC_PARAMETERS)
    return f"{address}?{kept}" if kept else address


def _slo(slo: Slo, inherited_attainment: float) -> Table:
    table: Table = {name: duration_text(limit_ms / 1000) for name, limit_ms in slo.limits().items()}
    if slo.errors is not None:
        table["errors"] = f"{100 * slo.errors:.12g}%"
    if slo.attainment != inherited_attainment:
        table["attainment"] = _share(slo.attainment)
    return table


def _stage(stage: Stage, profile: Profile, folder: Path) -> Table:
    if stage.duration_s is not None:
        stage = replace(stage, duration_s=max(stage.duration_s, _SHORTEST_STAGE_S))
    setting = _changed(stage.setting, Setting(), folder, skip=("slo",))
    load: Table = {key: setting.pop(key) for key in ("rate", "speed", "concurrency") if key in setting}
    if load and profile.plays_as_users(stage.setting):
        load = {"users": stage.setting.concurrency}
    table = load | _changed(stage, Stage(stage.setting), folder, skip=("long_prompts",)) | setting
    if stage.setting.slo is not None:
        table["slo"] = _slo(stage.setting.slo, profile.slo.attainment)
    if stage.long_prompts:
        table["long_prompts"] = [
            {"after": duration_text(prompt.after_s), "input_tokens": prompt.input_tokens}
            for prompt in stage.long_prompts
        ]
    return table


def _changed(struct: Struct, default: Struct, folder: Path, skip: tuple[str, ...] = ()) -> Table:
    """The fields that were given or differ from the default's, under their keys in the file."""
    fields = asdict(struct)
    given_defaults = fields.pop("given_defaults", ()) or ()
    return {
        name.removesuffix("_s"): _written(name, value, folder)
        for name, value in fields.items()
        if name not in skip and (value != getattr(default, name) or name in given_defaults)
    }


def _written(name: str, value: Any, folder: Path) -> Any:
    if name.endswith("_s") and isinstance(value, Struct):
        return {key: duration_text(seconds) for key, seconds in asdict(value).items()}
    if name.endswith("_s"):
        return duration_text(value)
    if name in _PATH_FIELDS:
        return _relative(value, folder)
    match name:
        case "hang_up":
            return _share(value)
        case "image_size":
            return "{}x{}".format(*value)
        case "slo":  # a class's, which has no attainment of its own
            return _slo(value, value.attainment)
        case "extra_body":
            try:
                tomli_w.dumps(value)
            except TypeError:  # TOML has no null
                return json.dumps(value, ensure_ascii=False)
            return value
    return _plain_numbers(value)


def _plain_numbers(value: Any) -> Any:
    """Structs as tables, and 9.0 as 9."""
    if isinstance(value, Struct):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _plain_numbers(item) for key, item in value.items()}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _share(share: float) -> str | float:
    percent = round(share * 100, 4)
    if round(percent / 100, 6) == share:
        return f"{percent:g}%"
    return share


def _relative(path: str, folder: Path) -> str:
    base = folder.resolve()
    near = [base, *base.parents][: _FARTHEST_PARENT + 1]
    if any(Path(path).is_relative_to(parent) for parent in near if parent.name):
        return Path(os.path.relpath(path, base)).as_posix()
    return Path(path).as_posix()


def _section(heading: str, table: Table) -> str:
    lines = [heading, *(_pair(key, value) for key, value in table.items())]
    return "".join(f"{line}\n" for line in lines if line)


def _pair(key: str, value: Any) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _inline(value)


def _inline(value: Any) -> str:
    """tomli-w quotes keys and scalars, but would give every small table a heading of its own."""
    if isinstance(value, dict):
        pairs = ", ".join(_pair(key, item) for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"k": value}).removeprefix("k = ").removesuffix("\n")
