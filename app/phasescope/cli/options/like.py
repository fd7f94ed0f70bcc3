"""--like: the simulator, or a search's first load, from a model of the user's own server."""

from collections.abc import Sequence

from msgspec.structs import replace

from phasescope.cli.options.arguments import recording_path
from phasescope.cli.output.streams import tell_user
from phasescope.prediction.caveats import basis_text, doubts_about
from phasescope.prediction.server_model import ServerModel
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.simulator import DEFAULTS, MAX_CACHE_TOKENS, MAX_POOL
from phasescope.sources.models import model_from
from phasescope.steps.cost import StepCost

_USUAL_BATCH_LIMIT = 256  # vLLM's default on most GPUs


def model_like(sources: Sequence[str]) -> ServerModel:
    """Says what it rests on."""
    model = model_from([recording_path(typed) for typed in sources])
    for doubt in doubts_about(model):
        tell_user(f"! {doubt.message}\n")
    tell_user(f"{basis_text(model)}\n")
    return model


def simulator_like(sources: Sequence[str]) -> tuple[SchedulerConfig, StepCost]:
    deployment = model_like(sources).deployment
    config = deployment.config
    if config.batch_limit is None:
        tell_user(f"The server's batch limit is unknown, so the simulator's is {_USUAL_BATCH_LIMIT} by default.\n")
    if config.cache_tokens is None:
        tell_user(f"Its KV cache size is unknown, so the simulator's is {MAX_CACHE_TOKENS:,} tokens by default.\n")
    config = replace(
        config,
        batch_limit=config.batch_limit or _USUAL_BATCH_LIMIT,
        cache_tokens=min(config.cache_tokens or MAX_CACHE_TOKENS, MAX_CACHE_TOKENS),
        chunked_prefill=config.step_tokens is not None,
        streams_share_chunk=True,
        replicas=config.replicas and min(config.replicas, MAX_POOL),
        prefill_workers=config.prefill_workers and min(config.prefill_workers, MAX_POOL),
    )
    return DEFAULTS.overlaid(config), deployment.cost
