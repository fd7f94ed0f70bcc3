"""A run as a profile that sends the same load again."""

from msgspec.structs import replace

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.profile.model import LongPrompt, Profile, Setting, Stage, Target
from phasescope.servers.engines import engine_named

_BOUND_SLACK_S = 0.005  # a timer may fire this early


def profile_as_run(fold: Fold) -> Profile:
    """The run so far as a profile that sends the same load: each change of load is a stage."""
    profile = fold.info.profile
    if profile.is_capture:  # its trace plays the same load
        return replace(profile, stages=(Stage(Setting(speed=1)),))
    spans = fold.levels.spans
    stages: list[Stage] = []
    move: list[Span] = []
    # Repeats that were all left to the schedule are its stages once. Any others are written out.
    repeat = profile.repeat if all(span.repeat for span in spans if not span.warmup) else 1
    for span in spans:
        if not (span.warmup or span.cool_down or span.suspended) and (repeat == 1 or span.repeat == 1):
            move.append(span)
            if not span.passing:
                stages.append(_stage_as_run(fold, move))
                move = []
    stages = [stage for stage in stages if stage.duration_s != 0]
    if not stages:
        return profile
    warmup_s = _seconds(sum(span.until(fold.now_us) - span.start_us for span in spans if span.warmup))
    if warmup_s > profile.warmup_s - _BOUND_SLACK_S:
        warmup_s = profile.warmup_s
    profile = replace(profile, stages=tuple(stages), warmup_s=warmup_s, repeat=repeat)
    if engine_named(fold.server).is_simulated:
        return _for_any_server(profile)
    return _with_api_left_to_the_url(profile)


def _for_any_server(profile: Profile) -> Profile:
    """The simulator's address dies with it, and switches that were never flipped would tie the load to it."""
    stages = profile.stages
    if all(stage.setting.simulator == stages[0].setting.simulator for stage in stages):
        stages = tuple(replace(stage, setting=replace(stage.setting, simulator={})) for stage in stages)
    target = Target(extra_body=profile.target.extra_body, session_header=profile.target.session_header)
    return replace(profile, stages=stages, target=target)


def _with_api_left_to_the_url(profile: Profile) -> Profile:
    """So that a new address may name another. Any API but the default is kept, since the load was for it."""
    if profile.target.api != "chat":
        return profile
    return replace(profile, target=replace(profile.target, api=None))


def _stage_as_run(fold: Fold, move: list[Span]) -> Stage:
    """`move` is a span, after the passing steps that led to it."""
    span = move[-1]
    start_us = move[0].start_us
    dropped: tuple[LongPrompt, ...] = ()
    for step in move:
        dropped += tuple(LongPrompt(_seconds(at_us - start_us), tokens) for at_us, tokens in step.long_prompts)
    if not ran_to_its_bound(fold, span):
        return Stage(span.stage.setting, _seconds(span.until(fold.now_us) - start_us), long_prompts=dropped)
    if len(dropped) == len(span.stage.long_prompts):
        return span.stage
    return replace(span.stage, long_prompts=dropped)


def ran_to_its_bound(fold: Fold, span: Span) -> bool:
    stage = span.stage
    length_s = _seconds(span.until(fold.now_us) - span.start_us)
    if stage.duration_s is not None and length_s > stage.duration_s - _BOUND_SLACK_S:
        return True
    if stage.requests is not None:
        return span.sent >= stage.requests
    # What is left is a trace, whose bound is its last row.
    return span.whole and span is fold.levels.spans[-1] and fold.finished and fold.all_waited_for


def _seconds(length_us: int) -> float:
    return round(length_us / 1000) / 1000
