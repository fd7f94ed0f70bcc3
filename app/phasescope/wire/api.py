"""What the engine needs to know of one streaming API. Each API's module describes itself with an `Api`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from phasescope.wire.headers import bearer_token
from phasescope.wire.precedent import Precedent
from phasescope.wire.reader import Reader

Message = dict[str, Any]  # in the form of OpenAI's chat API


class Dialect(Struct, frozen=True):
    """The choices on which servers of one API differ. The defaults are those that every server takes."""

    limit_field: str | None = None  # None for the API's default
    stream_usage: bool = True  # stream_options.include_usage
    ignore_eos: bool = False
    running_usage: bool = False  # stream_options.continuous_usage_stats: a token count in every chunk
    timings_per_token: bool = False  # llama.cpp's way to the same
    special_tokens: bool = False  # vLLM's Responses sends no event for a special token unless it is shown as text
    worker_ids: bool = False  # Dynamo names its workers if it is asked to
    counts_cached: bool = True  # Ollama reports 0 cached tokens whatever it reused
    precedent: Precedent = field(default_factory=Precedent)  # it grows with each reply


@dataclass(frozen=True, slots=True)
class Api:
    name: str
    path: str
    limit_fields: tuple[str, ...]  # the names for the longest answer, the default first
    optional_fields: tuple[str, ...]  # those that a Dialect can switch, and a strict server may refuse
    body: Callable[[str, list[Message], int, Dialect], dict[str, Any]]  # model, messages, max_tokens
    reader: type[Reader]
    translate: Callable[[dict[str, Any]], None] = lambda _: None  # body fields of the chat form, in place
    missing_fields: tuple[str, ...] = ()  # those for which it has no place
    min_output_tokens: int = 1
    # From the key, which may be empty, and the vendor, to the headers of every request.
    headers: Callable[[str, str | None], dict[str, str]] = bearer_token
    vendor: str | None = None  # whose own API it is, which makes it the default at that vendor's addresses
    under_deployment: bool = True  # Azure serves it under a deployment's path

    def in_own_form(self, row_fields: dict[str, Any]) -> dict[str, Any]:
        """A field that is not in the chat form passes unchanged, since a dataset may be written for this API."""
        fields = {name: value for name, value in row_fields.items() if name not in self.missing_fields}
        self.translate(fields)
        return fields
