"""--set: the settings of a server that a prediction changes."""

import re
from collections.abc import Iterable

from phasescope.errors import InputError
from phasescope.profile import parsers, values
from phasescope.servers.config import BOUNDS, DECODE_WORKERS, SchedulerConfig, checked_config

Settings = tuple[tuple[str, int | bool | str], ...]

WORKER_COUNTS = ("replicas", "prefill_workers", DECODE_WORKERS)
_BOUNDS = BOUNDS | {DECODE_WORKERS: BOUNDS["replicas"]}
_BEFORE_A_KEY = re.compile(r",(?=\s*[A-Za-z])")  # a number may have commas of its own


def server_settings(typed: str) -> Settings:
    return tuple(_setting(pair) for pair in _BEFORE_A_KEY.split(typed))


def _setting(typed: str) -> tuple[str, int | bool | str]:
    key, equals, value = (part.strip() for part in typed.partition("="))
    key = parsers.choice((*_BOUNDS, "prefix_cache", "routing"), key.replace("-", "_"))
    if not equals:
        raise ValueError(f"write {key}=VALUE")
    if key == "prefix_cache":
        return key, parsers.choice(("on", "off", "true", "false"), value.lower()) in ("on", "true")
    if key == "routing":
        return key, parsers.routing(value)
    example = 4 if key in WORKER_COUNTS else 256
    return key, values.whole(value, *_BOUNDS[key], "", f"write a number, as in {key}={example}")


def changes_to(config: SchedulerConfig, typed: Iterable[Settings]) -> SchedulerConfig:
    """Here `replicas` are always undivided workers."""
    changes = dict(pair for settings in typed for pair in settings)
    if "replicas" in changes:
        if changes.get("prefill_workers") or DECODE_WORKERS in changes:
            raise InputError(
                "--set replicas counts workers that do both prefill and decode. "
                "For two pools, give only prefill_workers=N,decode_workers=M."
            )
        if config.prefill_pool:
            changes["prefill_workers"] = 0
    if DECODE_WORKERS in changes:
        if not changes.get("prefill_workers", config.prefill_pool):
            raise InputError("--set decode_workers needs prefill_workers too. For undivided workers, give replicas=N.")
        changes["replicas"] = changes.pop(DECODE_WORKERS)
    return checked_config(changes)
