"""--like: the simulator, or a search's first load, from a model of the user's own server."""

from collections.abc import Sequence

from msgspec.structs import replace

from phasescope.cli.arguments import recording_path
from phasescope.cli.writing import tell_user
from phasescope.prediction.caveats import basis_text, doubts_about
from phasescope.prediction.server_model import ServerModel
from phasescope.simulator.hardware import Hardware
from phasescope.simulator.switches import MAX_CACHE_TOKENS, Switches
from phasescope.sources.models import model_from

_USUAL_BATCH_LIMIT = 256  # vLLM's default on most GPUs


def model_like(sources: Sequence[str]) -> ServerModel:
    """Says what it rests on."""
    model = model_from([recording_path(typed) for typed in sources])
    for doubt in doubts_about(model):
        tell_user(f"! {doubt.message}\n")
    tell_user(f"{basis_text(model)}\n")
    return model


def simulator_like(sources: Sequence[str]) -> tuple[Switches, Hardware]:
    engine = model_like(sources).engine
    switches = engine.switches()
    switches = replace(switches, cache_tokens=min(switches.cache_tokens, MAX_CACHE_TOKENS))
    if engine.limits.batch_limit is None:
        switches = replace(switches, batch_limit=_USUAL_BATCH_LIMIT)
        tell_user(f"The server's batch limit is unknown, so the simulator's is {_USUAL_BATCH_LIMIT} by default.\n")
    if engine.limits.cache_tokens is None:
        tell_user(f"Its KV cache size is unknown, so the simulator's is {MAX_CACHE_TOKENS:,} tokens by default.\n")
    return switches, engine.scheduler_hardware()
