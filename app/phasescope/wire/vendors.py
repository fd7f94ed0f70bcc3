"""The hosted APIs that charge by the token."""

from typing import NamedTuple


class Vendor(NamedTuple):
    domains: tuple[str, ...]
    base_path: str = ""  # where a bare host is not enough to find the API
    key_variable: str = ""


_AZURE_OPENAI = ("openai.azure.com", "openai.azure.us", "openai.azure.cn")
_AZURE_AI = ("cognitiveservices.azure.com", "api.cognitive.microsoft.com", "ai.azure.com")

VENDORS = {
    "openai": Vendor(("api.openai.com",), key_variable="OPENAI_API_KEY"),
    "anthropic": Vendor(("api.anthropic.com",), key_variable="ANTHROPIC_API_KEY"),
    "azure": Vendor(_AZURE_OPENAI + _AZURE_AI, "/openai/v1"),
    "bedrock": Vendor(()),  # its hosts are told by how they begin
    "cerebras": Vendor(("api.cerebras.ai",)),
    "cohere": Vendor(("api.cohere.ai", "api.cohere.com"), "/compatibility/v1"),
    "deepinfra": Vendor(("api.deepinfra.com",), "/v1/openai"),
    "deepseek": Vendor(("api.deepseek.com",)),
    "fireworks": Vendor(("api.fireworks.ai",), "/inference/v1"),
    "google": Vendor(("googleapis.com",), "/v1beta/openai"),
    "groq": Vendor(("api.groq.com",), "/openai/v1"),
    "huggingface": Vendor(("router.huggingface.co",)),
    "mistral": Vendor(("api.mistral.ai",)),
    "moonshot": Vendor(("api.moonshot.ai", "api.moonshot.cn")),
    "nvidia": Vendor(("integrate.api.nvidia.com",)),
    "ollama": Vendor(("ollama.com",)),
    "openrouter": Vendor(("openrouter.ai",), "/api/v1"),
    "perplexity": Vendor(("api.perplexity.ai",), "/chat/completions"),
    "sambanova": Vendor(("api.sambanova.ai",)),
    "together": Vendor(("api.together.xyz", "api.together.ai")),
    "xai": Vendor(("api.x.ai",)),
}


def vendor_of(host: str) -> str | None:
    host = host.lower().removesuffix(".")
    if host.startswith(("bedrock-runtime", "bedrock-mantle")) and host.endswith((".amazonaws.com", ".api.aws")):
        return "bedrock"
    for name, vendor in VENDORS.items():
        if any(f".{host}".endswith(f".{domain}") for domain in vendor.domains):
            return name
    return None
