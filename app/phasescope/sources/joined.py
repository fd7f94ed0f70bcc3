"""Several results of one server as the levels of one run."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from phasescope.batch import Batch
from phasescope.errors import InputError
from phasescope.events import (
    CANCELLED,
    Due,
    Ended,
    Event,
    Finished,
    LevelBegan,
    RunInfo,
    Searched,
    Sent,
    Served,
    ServerReading,
)
from phasescope.prediction.observed import Identity, Observations
from phasescope.prediction.pooling import pooled
from phasescope.profile.model import RequestClass, Setting, Slo, Stage
from phasescope.sources.other_tools.as_events import info_of
from phasescope.sources.other_tools.classes import add_classes
from phasescope.sources.other_tools.request_log import BadResult
from phasescope.sources.other_tools.result import ToolResult
from phasescope.sources.recording.reader import Recording, open_recording
from phasescope.sources.source import Source, open_source, recorded, source_of, tool_result_in

_PAUSE = Stage(Setting(paused=True))


def open_joined(paths: Sequence[Path]) -> Source:
    """The levels are in the order of the files. Close it after use."""
    if len(paths) == 1:
        return open_source(paths[0])
    results = {path: tool_result_in(path) for path in paths}
    if len(results) < len(paths):
        raise InputError("A file is named twice, so its requests would count twice. Give each file once.")
    of_tools = {path: result for path, result in results.items() if result}
    if len(of_tools) == len(paths):
        return source_of(paths[0], _joined_results(paths, list(of_tools.values())))
    with ExitStack() as stack:
        own = {path: stack.enter_context(closing(open_recording(path))) for path in paths if path not in of_tools}
        if of_tools:
            raise _not_one_run(next(iter(own)), next(iter(of_tools)))
        _refuse_other_servers({path: recording.info for path, recording in own.items()})
        info = _joined_info([recording.info for recording in own.values()])
        return Source(paths[0], info, recorded(paths[0], info, _joined_batches(list(own.values()), info)), None)


def _not_one_run(one: Path, other: Path) -> InputError:
    return InputError(f"{one} and {other} are not from one tool with the same detail. Report them one at a time.")


def _joined_results(paths: Sequence[Path], results: Sequence[ToolResult]) -> ToolResult:
    whole = results[0]
    named = list(zip(paths, results, strict=True))
    _refuse_other_servers({path: info_of(each) for path, each in named})
    for path, later in named[1:]:
        if (later.tool, later.has_token_times, later.aligned) != (whole.tool, whole.has_token_times, whole.aligned):
            raise _not_one_run(paths[0], path)
        try:
            whole.extend(later)
        except BadResult as fault:
            raise InputError(f"With {path}, the run {fault}.") from None
    for level in whole.levels:
        level.setting = replace(level.setting, mix={})
    add_classes(whole)
    return whole


def _refuse_other_servers(infos: Mapping[Path, RunInfo]) -> None:
    """By the rule for a model's sources."""
    sources = []
    for path, info in infos.items():
        target = info.profile.target
        identity = Identity(target.model or None, target.url or None, info.server)
        sources.append(Observations((str(path),), identity, info.config, (), (), info.profile, None))
    pooled(sources)


def _joined_info(infos: Sequence[RunInfo]) -> RunInfo:
    """Runs with other workloads keep their own classes, numbered by the file."""
    profile = infos[0].profile
    classes = profile.classes
    if any(info.profile.classes != classes for info in infos):
        classes = tuple(
            _numbered(kind, number) for number, info in enumerate(infos, 1) for kind in info.profile.classes
        )
    profile = replace(profile, classes=classes, repeat=max(info.profile.repeat for info in infos))
    stages = [
        _in_joined(stage, info, number, classes)
        for number, info in enumerate(infos, 1)
        for stage in info.profile.stages
    ]
    timings = [info.idle for info in infos if info.idle]
    idle = max(timings, key=lambda each: each.prefill[-1:], default=None)  # with the longest prompt
    slos = {info.profile.slo for info in infos}
    profile = replace(profile, stages=tuple(stages), slo=profile.slo if len(slos) == 1 else Slo())
    return replace(infos[0], profile=profile, idle=idle)


def _numbered(kind: RequestClass, number: int) -> RequestClass:
    return replace(kind, name=f"{kind.name} ({number})", weight=0)


def _in_joined(stage: Stage, info: RunInfo, number: int, classes: Sequence[RequestClass]) -> Stage:
    """The stage says for itself what its own profile said."""
    own = info.profile
    setting = stage.setting
    if own.slo.is_set:
        setting = replace(setting, slo=setting.slo or own.slo)
    if classes != own.classes:
        mix = {_numbered(kind, number).name: setting.mix.get(kind.name, kind.weight) for kind in own.classes}
        setting = replace(setting, mix=mix)
    return replace(stage, setting=setting)


def _joined_batches(recordings: Sequence[Recording], joined: RunInfo) -> Iterator[Batch]:
    classes = joined.profile.classes
    start_us = first_request = first_class = 0
    for number, recording in enumerate(recordings, 1):
        in_flight = set()
        next_request = first_request
        for batch in recording.batches():
            events: list[Event] = []
            for event in batch.events:
                event.at_us += start_us
                if isinstance(event, Due | Sent | Served | Ended):
                    event.request += first_request
                if isinstance(event, Due):
                    event.class_index += first_class
                    in_flight.add(event.request)
                    next_request = max(next_request, event.request + 1)
                elif isinstance(event, Ended):
                    in_flight.discard(event.request)
                elif isinstance(event, LevelBegan):
                    event.stage = _in_joined(event.stage, recording.info, number, classes)
                if not isinstance(event, Finished | Searched):
                    events.append(event)
            outputs = batch.outputs
            outputs = dataclasses.replace(
                outputs, request=outputs.request + first_request, at_us=outputs.at_us + start_us
            )
            yield Batch(start_us + batch.watermark_us, events, outputs)
        end_us = start_us + recording.length_us + 1
        closing_events: list[Event] = [Ended(end_us, request, CANCELLED) for request in in_flight]
        if number == len(recordings):
            closing_events.append(Finished(end_us))
        else:  # so that the next run settles afresh, and the server's counters do not rise across the break
            closing_events += [LevelBegan(end_us + 1, _PAUSE), ServerReading(end_us + 1)]
        yield Batch(end_us + 1, closing_events)
        start_us = end_us + 2
        first_request = next_request
        first_class += len(recording.info.profile.classes) * (classes != recording.info.profile.classes)
