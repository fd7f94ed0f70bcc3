"""Every engine that phasescope knows. To add one, write its file and list it here."""

from phasescope.servers import llama_cpp, ollama, sglang, simulator, tensorrt_llm, tgi, vllm
from phasescope.servers.engine import Engine

ENGINES = (
    vllm.ENGINE,
    sglang.ENGINE,
    llama_cpp.ENGINE,
    ollama.ENGINE,
    tgi.ENGINE,
    tensorrt_llm.ENGINE,
    simulator.ENGINE,
)

NAMES_BY_SERVER_HEADER = {engine.server_header: engine.name for engine in ENGINES if engine.server_header}

_BY_NAME = {engine.name: engine for engine in ENGINES}
_UNKNOWN = Engine()


def engine_named(name: str | None) -> Engine:
    """Also for a hosted API, or a server that was not recognised."""
    return _BY_NAME.get(name or "", _UNKNOWN)
