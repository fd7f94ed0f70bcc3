"""phasescope's own simulator. Its metrics go by vLLM's names."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from phasescope.profile.model import SwitchValues
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import Engine, Flag

SIGNATURE = "phasescope-simulator"
MAX_CACHE_TOKENS = 2**24

DEFAULTS = SchedulerConfig(
    batch_limit=32,
    chunk_tokens=512,
    cache_tokens=262_144,
    chunked_prefill=False,
    separate_workers=False,
    streams_share_chunk=False,
)

ENGINE = Engine(
    name="simulator",
    title="the simulator",
    is_simulated=True,
    owner=SIGNATURE,
    server_header=SIGNATURE,
    obeys_ignore_eos=True,
    takes_cache_salt=True,
    flags={
        "chunked_prefill": Flag("--chunked-prefill"),
        "separate_workers": Flag("--separate-workers"),
        "batch_limit": Flag("--batch-limit"),
        "cache_tokens": Flag("--cache-tokens", most=lambda _: MAX_CACHE_TOKENS),
    },
    tunes_itself=True,
    defaults=DEFAULTS,
)

SWITCHES = tuple(ENGINE.flags)  # the settings that can also be changed while it runs


def switches_of(config: SchedulerConfig) -> SwitchValues:
    return {name: getattr(config, name) for name in SWITCHES}


def with_switches(config: SchedulerConfig, switches: Mapping[str, Any]) -> SchedulerConfig:
    return replace(config, **{name: switches[name] for name in SWITCHES if name in switches})
