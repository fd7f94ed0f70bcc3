"""Every API, by the name that `--api` takes."""

from phasescope.wire import anthropic, chat, ollama, responses
from phasescope.wire.api import Api

APIS: dict[str, Api] = {
    api.name: api for api in (chat.CHAT, chat.COMPLETIONS, responses.API, anthropic.API, ollama.API)
}
