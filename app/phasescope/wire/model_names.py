"""Whether two names are those of one model."""

import re
from functools import lru_cache

# What servers add to a name: a file's type, a routing tag, a date or a revision.
_ADDITIONS = re.compile(
    r"(\.gguf|[-:@]latest|:(free|nitro|floor|online)|[-@](20\d\d-\d\d-\d\d|20\d{6}|\d\d-20\d\d|\d{4}|00\d)|-v\d:\d)+$"
)
MAX_NAME_CHARS = 200


def same_model(one: str, other: str) -> bool:
    return one == other or _bare(one[-MAX_NAME_CHARS:]) == _bare(other[-MAX_NAME_CHARS:])


def is_router(name: str) -> bool:
    """Such as openrouter/auto or Azure's model-router, which are asked to choose a model for each request."""
    return _bare(name) == "auto" or _bare(name).endswith("router")


@lru_cache(maxsize=64)
def _bare(name: str) -> str:
    last_part = re.split(r"[/\\]", name.lower().strip("/ "))[-1]
    return _ADDITIONS.sub("", last_part)
