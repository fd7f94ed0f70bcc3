"""Lays the command line's flags over a profile.

A flag simply replaces the key of its name, in every class for a class's key. What is written here is the rest: flags
that imply or exclude one another, and the load flags, which make stages.
"""

from msgspec.structs import replace

from phasescope.cli.options.flags import Flags, LoadFlags
from phasescope.errors import InputError
from phasescope.profile.model import Profile, RequestClass, Setting, Slo, Stage, Target, Uniform, is_given, with_given
from phasescope.profile.rules import conflicts
from phasescope.wire.headers import merged

DEFAULT_LEVEL_S = 30


def with_flags(profile: Profile, flags: Flags, default_users: int = 1) -> Profile:
    """The profile that will run. Its last stage may have no bound."""
    had_trace = bool(profile.trace)
    profile = replace(
        profile,
        **flags.top,
        classes=_classes(profile.classes, flags),
        target=target_with_flags(profile.target, flags),
        slo=_slo(profile.slo, flags),
    )
    if "--burstiness" in flags.given and "--arrival" not in flags.given:
        profile = replace(profile, arrival="gamma")
    elif "--burstiness" not in flags.given and profile.arrival != "gamma":
        profile = replace(profile, burstiness=1)
    profile = replace(profile, stages=_stages(profile, flags, default_users, had_trace))
    _refuse_conflicts(profile, flags)
    return profile


def target_with_flags(target: Target, flags: Flags) -> Target:
    """Headers and the extra body add to the profile's."""
    fields = dict(flags.target)
    fields["headers"] = merged(target.headers, dict(fields.get("headers", ())))
    fields["extra_body"] = target.extra_body | fields.get("extra_body", {})
    return replace(target, **fields).at(*(flags.urls or target.urls))


def bounded_for_headless(profile: Profile) -> Profile:
    """With nobody to end it, an open-ended level gets a length. A trace at its own times ends by itself."""
    *earlier, last = profile.stages
    plays_trace = last.setting.speed and not last.setting.paused
    if not last.bounded and not plays_trace:
        last = replace(last, duration_s=DEFAULT_LEVEL_S)
    return replace(profile, stages=(*earlier, last))


def _classes(classes: tuple[RequestClass, ...], flags: Flags) -> tuple[RequestClass, ...]:
    fields = dict(flags.every_class)
    if "input_tokens" in fields:
        if "dataset" in fields:
            raise InputError("A dataset's prompts are sent as written, so --input-tokens cannot apply. Drop one.")
        fields["dataset"] = None
    elif fields.get("prefix_tokens") and len(classes) == 1 and not is_given(classes[0], "input_tokens"):
        default_length = classes[0].input_tokens
        assert isinstance(default_length, Uniform)
        prefix = fields["prefix_tokens"]
        fields["input_tokens"] = Uniform(prefix + default_length.min, prefix + default_length.max)
    classes = tuple(with_given(kind, fields) for kind in classes)
    if "dataset_column" in fields and not any(kind.dataset for kind in classes):
        raise InputError("--dataset-column names a column of a dataset. Give --dataset too.")
    return classes


def _slo(slo: Slo, flags: Flags) -> Slo:
    if flags.attainment is not None:
        slo = replace(slo, attainment=flags.attainment)
    if flags.slo or flags.goodput:
        slo = Slo(attainment=slo.attainment)
        for limits in (*flags.goodput, flags.slo or Slo()):
            slo = slo.overlaid(limits)
    return slo


def _stages(profile: Profile, flags: Flags, default_users: int, had_trace: bool) -> tuple[Stage, ...]:
    load = flags.load
    _check_load(load, has_trace=bool(profile.trace))
    cap = next(iter(load.concurrency), None)
    keeps_users = had_trace and any(profile.plays_as_users(stage.setting) for stage in profile.stages)
    is_new_trace = "--trace" in flags.given and not keeps_users
    if load.users:
        stages = [Stage(Setting(users)) for users in load.users]
    elif profile.trace and (load.speed or cap or is_new_trace or not profile.stages):
        stages = [Stage(Setting(cap, speed=load.speed or 1))]
    elif load.rate:
        stages = [Stage(Setting(cap, rate)) for rate in load.rate]
    elif load.concurrency or not profile.stages:
        stages = [Stage(Setting(users)) for users in load.concurrency or [default_users]]
    else:
        stages = [_profile_stage(stage, flags) for stage in profile.stages]
    if load.duration_s or load.requests:
        return tuple(_with_length(stage, load) for stage in stages)
    if len(load.rate or load.concurrency or load.users) > 1:
        return tuple(replace(stage, duration_s=DEFAULT_LEVEL_S) for stage in stages)
    return tuple(stages)


def _check_load(load: LoadFlags, has_trace: bool) -> None:
    others = {"--concurrency": load.concurrency, "--rate": load.rate, "--speed": load.speed}
    if load.users and (other := next(filter(others.get, others), None)):
        raise InputError(f"--users and {other} each set the load. Drop one of them.")
    if load.speed and not has_trace:
        raise InputError("--speed is how fast a trace is played. Give --trace too, or use --rate.")
    if load.rate and has_trace:
        raise InputError("A trace brings its own arrival times, so --rate cannot apply. Use --speed or --users.")
    if (load.rate or has_trace) and len(load.concurrency) > 1:
        fix = "Give one number, or sweep --users." if has_trace else "Give one number."
        raise InputError(f"With --rate or --trace, --concurrency is a cap on the requests in flight. {fix}")


def _profile_stage(stage: Stage, flags: Flags) -> Stage:
    if flags.slo or flags.goodput:
        return replace(stage, setting=replace(stage.setting, slo=None))
    return stage


def _with_length(stage: Stage, load: LoadFlags) -> Stage:
    if stage.setting.paused:
        return stage
    long_prompts = stage.long_prompts
    if load.duration_s:
        long_prompts = tuple(prompt for prompt in long_prompts if prompt.after_s <= load.duration_s)
    return Stage(stage.setting, load.duration_s, load.requests, long_prompts)


def _refuse_conflicts(profile: Profile, flags: Flags) -> None:
    for path, message in conflicts(profile):
        key = next(key for key in reversed(path) if isinstance(key, str))
        flag = f"--{key.replace('_', '-')}"
        if flag in flags.given:
            raise InputError(f"{flag}: {message}.")
        raise InputError(f"With these flags, the profile's {key}: {message}.")
