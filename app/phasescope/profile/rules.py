"""Values that are each right alone but cannot hold together."""

from collections.abc import Iterator

from phasescope.profile.distributions import length_text
from phasescope.profile.model import Length, LogNormal, Normal, Profile, Stage, Uniform
from phasescope.profile.spelling import shown, suggestion
from phasescope.profile.values import duration_text

MAX_CLASSES = 100
_NOT_STREAMED = 'an answer that is not streamed has no phases to time; remove "stream"'

KeyPath = tuple[str | int, ...]  # such as ("stage", 0, "duration")
Conflict = tuple[KeyPath, str]


def conflicts(profile: Profile) -> Iterator[Conflict]:
    """Each as the key that is at fault, and the cause with its fix."""
    if profile.burstiness != 1 and profile.arrival != "gamma":
        yield ("burstiness",), f'{profile.arrival} arrivals have no burstiness; remove it, or set arrival = "gamma"'
    if profile.target.extra_body.get("stream") is False:
        yield ("target", "extra_body"), _NOT_STREAMED
    yield from _class_conflicts(profile)
    for index, stage in enumerate(profile.stages):
        if index < len(profile.stages) - 1 and not stage.bounded:
            yield ("stage", index), 'it never ends, so the next cannot start; add duration = "30s" or requests = 100'
        for keys, message in _stage_conflicts(stage, profile):
            yield ("stage", index, *keys), message


def _class_conflicts(profile: Profile) -> Iterator[Conflict]:
    if len(profile.classes) > MAX_CLASSES:
        yield ("class", MAX_CLASSES), f"past the limit of {MAX_CLASSES} classes; merge some"
    if not any(kind.weight for kind in profile.classes):
        yield ("class", 0, "weight"), "every class has weight 0, so nothing can be sent; raise one"
    names = set()
    for index, kind in enumerate(profile.classes):
        if kind.name in names:
            yield ("class", index, "name"), f"another class is named {shown(kind.name)}; give each its own name"
        names.add(kind.name)
        if (kind.extra_body or {}).get("stream") is False:
            yield ("class", index, "extra_body"), _NOT_STREAMED
        if kind.slo.errors is not None:
            yield ("class", index, "slo"), "the limit on errors is for all classes together; move it under [slo]"
        if kind.prefix_tokens >= _usual_least(kind.input_tokens) and not (kind.dataset or profile.trace):
            yield (
                ("class", index, "prefix_tokens"),
                f"the prefix of {kind.prefix_tokens} tokens is counted inside input_tokens "
                f"({length_text(kind.input_tokens)}); shorten it, or make input_tokens longer than it",
            )


def _stage_conflicts(stage: Stage, profile: Profile) -> Iterator[Conflict]:
    setting = stage.setting
    if setting.speed is not None and not profile.trace:
        yield ("speed",), 'only a trace has a speed; add trace = "FILE" at the top of the file, or use rate'
    if setting.rate is not None and profile.trace:
        yield ("rate",), "a trace brings its own arrival times; use speed or users, or remove the trace"
    if setting.paused and stage.requests is not None:
        yield ("requests",), 'a paused stage sends no requests; bound it with duration = "10s"'
    weights = {kind.name: kind.weight for kind in profile.classes}
    for name in setting.mix:
        if name not in weights:
            yield ("mix", name), f"no class has this name; {suggestion(name, weights)}"
    if not any((weights | setting.mix).values()):
        yield ("mix",), "every class has weight 0, so nothing can be sent; raise one, or set paused = true"
    for index, prompt in enumerate(stage.long_prompts):
        if stage.duration_s is not None and prompt.after_s > stage.duration_s:
            ends = duration_text(stage.duration_s)
            yield ("long_prompts", index, "after"), f"the stage ends after {ends}; send the prompt sooner"


def _usual_least(length: Length) -> float:
    """A bell's lower tail has no end, so its middle stands in."""
    match length:
        case Uniform():
            return length.min
        case LogNormal():
            return length.median
        case Normal():
            return length.mean
    return length
