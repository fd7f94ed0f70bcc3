"""Virtual levels as the engine's own events, so that the one fold makes their figures, SLOs and verdicts."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from phasescope.analysis.fold.fold import NEVER_READ_US, Fold
from phasescope.batch import OUTPUT, Batch, Outputs, no_outputs
from phasescope.events import (
    CANCELLED,
    HUNG_UP,
    OK,
    Due,
    Ended,
    Event,
    Finished,
    IdleTimings,
    LevelBegan,
    RunInfo,
    Sent,
    ServerConfig,
    Usage,
)
from phasescope.prediction.formulas import lone_ttft_ms
from phasescope.prediction.server_model import Engine, ServerModel
from phasescope.prediction.traffic import Trip
from phasescope.prediction.trial import VirtualLevel
from phasescope.profile.model import Profile, Setting, Stage, Target
from phasescope.version import __version__

_CHARS_PER_TOKEN = 4
_BATCH_US = 10_000_000  # the fold cuts its batches here anyway
_TINY_PROMPT_TOKENS = 8
_IDLE_LENGTHS = (128, 512, 2048, 8192, 32_768, 131_072)


def _us(seconds: float) -> int:
    return round(seconds * 1e6)


class VirtualFold:
    """Levels follow one another on one timeline. Warm-ups and cool-downs are passing steps of the dial."""

    def __init__(self, model: ServerModel, profile: Profile) -> None:
        self.fold = Fold(_info(model, profile))
        self._knows_cache = model.engine.limits.cache_tokens is not None
        self._now_us = 0
        self._requests = 0

    def add(self, setting: Setting, level: VirtualLevel) -> None:
        start_us = self._now_us
        end_us = start_us + _us(level.schedule.end_s + level.schedule.cool_down_s)
        events: list[Event] = [LevelBegan(start_us, Stage(setting))]
        if level.schedule.counted_from_s:
            events.append(LevelBegan(start_us + _us(level.schedule.counted_from_s), Stage(setting), merges=True))
        if level.schedule.cool_down_s:
            events.append(LevelBegan(start_us + _us(level.schedule.end_s), Stage(setting)))
            events.append(LevelBegan(end_us, Stage(replace(setting, paused=True)), merges=True))
        for number, trip in enumerate(level.trips, self._requests):
            events += _events_of(trip, number, start_us, end_us)
        for reading in level.readings:
            kv_usage = reading.kv_usage if self._knows_cache else None
            events.append(replace(reading, at_us=start_us + reading.at_us, kv_usage=kv_usage))
        for batch in _batches(events, _outputs(level.trips, self._requests, start_us), end_us):
            self.fold.add(batch, unread_until_us=NEVER_READ_US)
        self._requests += len(level.trips)
        self._now_us = end_us + 1

    def finish(self) -> Fold:
        self.fold.add(Batch(self._now_us, [Finished(self._now_us)], no_outputs()))
        return self.fold


def _info(model: ServerModel, profile: Profile) -> RunInfo:
    identity = model.observations.identity
    limits = model.engine.limits
    config = model.observations.config
    if model.changes.cache_tokens:
        config = ServerConfig(block_tokens=config.block_tokens)
    return RunInfo(
        profile=replace(profile, target=Target(identity.url, identity.model, identity.api)),
        version=__version__,
        server=identity.server,
        context_tokens=identity.context_tokens,
        idle=_idle_timings(model.engine),
        workers=0,
        config=replace(config, **limits.known()),
    )


def _idle_timings(engine: Engine) -> IdleTimings:
    """What the preflight would have timed."""
    hardware = engine.hardware
    lengths = np.array([_TINY_PROMPT_TOKENS, *_IDLE_LENGTHS], float)
    floor_ms, *ttfts_ms = lone_ttft_ms(hardware, lengths, engine.limits.chunk_tokens).tolist()
    return IdleTimings(
        floor_ms=floor_ms,
        floor_tokens=_TINY_PROMPT_TOKENS,
        prefill=tuple(zip(_IDLE_LENGTHS, ttfts_ms, strict=True)),
        token_ms=1000 * hardware.decode_s(1, _IDLE_LENGTHS[0]),
        floor_model_ms=1000 * hardware.prefill_s([(0, _TINY_PROMPT_TOKENS)]),
    )


def _events_of(trip: Trip, number: int, start_us: int, end_us: int) -> list[Event]:
    prompt = trip.prompt
    sent_us = start_us + _us(trip.sent_s)
    due = Due(
        sent_us,
        number,
        trip.user,
        prompt.class_index,
        prompt.input_tokens,
        prompt.output_tokens,
        prompt.turn,
        prompt.shared_tokens,
        prompt.clipped,
        synthetic=False,
    )
    if not trip.finished:
        ended = Ended(end_us, number, CANCELLED)
    elif trip.output_tokens < prompt.output_tokens:
        ended = Ended(start_us + _us(trip.token_times_s[-1]), number, HUNG_UP)
    else:
        usage = Usage(trip.prompt_tokens, trip.output_tokens, trip.cached_tokens)
        ended = Ended(start_us + _us(trip.token_times_s[-1]), number, OK, usage=usage)
    return [due, Sent(sent_us, number), ended]


def _outputs(trips: list[Trip], first_number: int, start_us: int) -> Outputs:
    """In order of time."""
    counts = [len(trip.token_times_s) for trip in trips]
    times_s = np.concatenate([np.empty(0), *(trip.token_times_s for trip in trips)])
    order = np.argsort(times_s, kind="stable")
    outputs = np.zeros(len(order), OUTPUT)
    outputs["request"] = np.repeat(first_number + np.arange(len(trips)), counts)[order]
    outputs["at_us"] = start_us + np.rint(times_s[order] * 1e6)
    outputs["chars"] = _CHARS_PER_TOKEN
    return outputs


def _batches(events: list[Event], outputs: Outputs, end_us: int) -> Iterator[Batch]:
    events.sort(key=attrgetter("at_us"))
    first_mark_us = (events[0].at_us // _BATCH_US + 1) * _BATCH_US
    marks_us = [*range(first_mark_us, end_us, _BATCH_US), end_us]
    event_cuts = [0, *np.searchsorted([event.at_us for event in events], marks_us, "right").tolist()]
    output_cuts = [0, *np.searchsorted(outputs["at_us"], marks_us, "right").tolist()]
    for index, mark_us in enumerate(marks_us):
        yield Batch(
            mark_us,
            events[event_cuts[index] : event_cuts[index + 1]],
            outputs[output_cuts[index] : output_cuts[index + 1]],
        )
