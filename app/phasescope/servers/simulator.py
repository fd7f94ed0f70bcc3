"""phasescope's own simulator. Its metrics go by vLLM's names."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from phasescope.profile.model import SwitchValues
from phasescope.servers.config import USUAL_ROUTING, SchedulerConfig
from phasescope.servers.engine import Engine, Flag

SIGNATURE = "phasescope-simulator"
MAX_CACHE_TOKENS = 2**24
MAX_POOL = 64  # workers of one kind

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
# These can be changed only by the demo that started it. So can SLOW_REPLICA, a worker's number or 0.
FLEET_SWITCHES = ("replicas", "prefill_workers", "routing")
SLOW_REPLICA = "slow_replica"


def switches_of(config: SchedulerConfig) -> SwitchValues:
    return {name: getattr(config, name) for name in SWITCHES}


def fleet_switches_of(config: SchedulerConfig, slow_replica: int = 0) -> SwitchValues:
    return {
        "replicas": config.replicas or 1,
        "prefill_workers": config.prefill_workers or 0,
        "routing": config.routing or USUAL_ROUTING,
        SLOW_REPLICA: slow_replica,
    }


def with_switches(config: SchedulerConfig, switches: Mapping[str, Any]) -> SchedulerConfig:
    return replace(config, **{name: switches[name] for name in (*SWITCHES, *FLEET_SWITCHES) if name in switches})


def with_worker_moved(switches: SwitchValues, to_prefill: bool) -> SwitchValues:
    """Moving the last prefill worker back leaves the workers undivided. Raises ValueError if none can move."""
    config = with_switches(DEFAULTS, switches)
    prefill = config.prefill_pool + (1 if to_prefill else -1)
    decode = config.workers - prefill
    if prefill < 0:
        raise ValueError("There is no prefill worker to move.")
    if not decode:
        raise ValueError("One worker must be left to decode.")
    if max(prefill, decode) > MAX_POOL:
        raise ValueError(f"A pool has at most {MAX_POOL} workers.")
    return switches | {"replicas": decode, "prefill_workers": prefill, "separate_workers": False}
