"""What a server's earlier replies have shown, against which each new one is held."""

import re
from functools import lru_cache

from msgspec import Struct

from phasescope.wire.faults import Fault
from phasescope.wire.reader import Reader

CUT_SHORT = "cut_short"

_UNCOUNTED_TOKENS = 2  # an answer at its limit may be counted without its end of sequence
_RECOUNTED_SHARE = 0.8  # a gateway may count an answer that reached its limit with another tokenizer
# What servers add to a name: a file's type, a routing tag, a date or a revision.
_ADDITIONS = re.compile(
    r"(\.gguf|[-:@]latest|:(free|nitro|floor|online)|[-@](20\d\d-\d\d-\d\d|20\d{6}|\d\d-20\d\d|\d{4}|00\d)|-v\d:\d)+$"
)
MAX_NAME_CHARS = 200


class Precedent(Struct):
    models: dict[str, str] = {}  # for each that is asked for, the name under which it answers
    forced_tokens: int = 0  # the longest answer that it is known to force under ignore_eos; 0 if it does not obey
    context_tokens: int | None = None

    def accepts(self, asked: str, named: str) -> bool:
        """The first name is taken for an alias, since gateways and llama.cpp answer under names of their own."""
        if asked not in self.models or same_model(asked, named) or _is_router(asked):
            self.models[asked] = named
        return same_model(self.models[asked], named)

    def cut_short(self, reader: Reader) -> Fault | None:
        """For an answer that ended properly, and whose request forces its length."""
        if not self.forced_tokens or reader.has_tool_call:
            return None
        usage = reader.usage
        tokens = max(reader.events, (usage and usage.output_tokens) or 0)
        least = float(reader.max_tokens - _UNCOUNTED_TOKENS)
        if reader.finished and not reader.stopped:
            least *= _RECOUNTED_SHARE
        if tokens >= least:
            self.forced_tokens = max(self.forced_tokens, tokens)
            return None
        used_tokens = tokens + ((usage and usage.input_tokens) or 0)
        fills_context = self.context_tokens and used_tokens + _UNCOUNTED_TOKENS >= self.context_tokens
        if fills_context or tokens >= self.forced_tokens:
            return None
        return Fault(CUT_SHORT, f"the answer ended after {tokens:,} of {reader.max_tokens:,} tokens")


def same_model(one: str, other: str) -> bool:
    return one == other or _bare(one[-MAX_NAME_CHARS:]) == _bare(other[-MAX_NAME_CHARS:])


def _is_router(name: str) -> bool:
    """Such as openrouter/auto or Azure's model-router, which are asked to choose a model for each request."""
    return _bare(name) == "auto" or _bare(name).endswith("router")


@lru_cache(maxsize=64)
def _bare(name: str) -> str:
    last_part = re.split(r"[/\\]", name.lower().strip("/ "))[-1]
    return _ADDITIONS.sub("", last_part)
