"""A recording may come from anyone: its text is made plain, and its times and sizes are bounded."""

from operator import attrgetter
from typing import Any

import msgspec

from phasescope.batch import Batch
from phasescope.display import plain
from phasescope.events import (
    OK,
    Due,
    Ended,
    Identified,
    LevelBegan,
    Notice,
    Pulse,
    RunInfo,
    Searched,
    Sent,
    Served,
    ServerReading,
)
from phasescope.profile.model import MAX_PROFILE_BYTES, MAX_RATE, MAX_USERS, Stage

MAX_LENGTH_DAYS = 31  # the analysis keeps a few numbers for every second up to the latest time that it sees
DAY_US = 86_400_000_000
MAX_LENGTH_US = MAX_LENGTH_DAYS * DAY_US
MAX_CHANGES_OF_LOAD = 20_000  # each is worked out and shown on its own
_MAX_MEAN_COMMIT_US = 60_000_000
MAX_INFO_BYTES = 8 * MAX_PROFILE_BYTES  # a profile's JSON spells out every default
_MAX_CLASSES = 1000  # each has its own figures in every level
_MAX_WORKERS = 10_000  # ten times as many as one main process could serve
_MAX_TEXT = 2000  # longer than any message of ours

# These are sent or opened, so a repeat of the run needs them exactly.
_VERBATIM = {"extra_body", "dataset", "dataset_column", "trace", "ca_cert"}


def plain_fields(value: Any) -> Any:
    """Parsed JSON with all its text plain."""
    if isinstance(value, str):
        return _plain(value)
    if isinstance(value, list | tuple):
        return [plain_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, item in value.items():
        if key not in _VERBATIM:
            item = plain_fields(item)
        elif isinstance(item, str) and _has_control_codes(item):
            raise ValueError(f"its {key} holds terminal control codes")
        fields[_plain(key)] = item
    return fields


def vet_info(info: RunInfo) -> None:
    """Raises ValueError for a size that no run has."""
    if not 1 <= len(info.profile.classes) <= _MAX_CLASSES:
        raise ValueError(f"a profile with {len(info.profile.classes):,} classes")
    if not 0 <= info.workers <= _MAX_WORKERS:
        raise ValueError(f"over {_MAX_WORKERS:,} workers")
    for stage in info.profile.stages:
        _vet_stage(stage)


def longest_run_us(commits: int) -> int:
    """A run commits twice a second, so a small file that claims weeks is not one."""
    return min(DAY_US + commits * _MAX_MEAN_COMMIT_US, MAX_LENGTH_US)


def count_levels(batch: Batch) -> int:
    return sum(type(event) is LevelBegan for event in batch.events)


def vet(batch: Batch, longest_us: int = MAX_LENGTH_US) -> None:
    """Makes the text plain in place. Raises ValueError for a time or a size that no run has."""
    times_us = [batch.watermark_us, *map(attrgetter("at_us"), batch.events)]
    if len(arrivals_us := batch.outputs.at_us):
        times_us += [arrivals_us.min(), arrivals_us.max()]
    if min(times_us) < -longest_us or max(times_us) > longest_us:
        raise ValueError(f"a time beyond {longest_us / DAY_US:.0f} × 24 hours, the limit for a file of this size")
    for index, event in enumerate(batch.events):
        if type(event) is Due or type(event) is Sent:
            continue
        if type(event) is Ended:
            if event.outcome != OK or event.message or event.other_model:
                event.outcome = _plain(event.outcome)
                event.message = _plain(event.message)
                event.other_model = _plain(event.other_model)
        elif type(event) is Served:
            event.replica = _plain(event.replica)
            event.prefill_replica = _plain(event.prefill_replica)
        elif type(event) is ServerReading:
            event.replica = _plain(event.replica)
            event.role = _plain(event.role)
        elif type(event) is Pulse and not 0 <= event.worker < _MAX_WORKERS:
            raise ValueError(f"over {_MAX_WORKERS:,} workers")
        elif isinstance(event, LevelBegan | Notice | Identified | Searched):
            batch.events[index] = msgspec.convert(plain_fields(msgspec.to_builtins(event)), type(event))
        if type(event) is LevelBegan:
            _vet_stage(event.stage)


def _vet_stage(stage: Stage) -> None:
    if not 0 <= (stage.setting.concurrency or 0) <= MAX_USERS:
        raise ValueError(f"a level beyond the limit of {MAX_USERS:,} users")
    if not 0 <= (stage.setting.rate or 0) <= MAX_RATE:
        raise ValueError(f"a level beyond the limit of {MAX_RATE:,} requests a second")


def _has_control_codes(text: str) -> bool:
    return any(character < " " or "\x7f" <= character <= "\x9f" for character in text.replace("\t", ""))


def _plain(text: str) -> str:
    """Harmless text stays as it is, so that a report equals the run's own to the letter."""
    if len(text) <= _MAX_TEXT and text.isprintable():
        return text
    return plain(text, _MAX_TEXT)
