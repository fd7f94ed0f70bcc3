"""Learns which of the optional request fields a server takes."""

import re

from msgspec.structs import replace

from phasescope.wire.api import Api, Dialect
from phasescope.wire.faults import Fault

_REFUSALS = ("http_400", "http_422", "stream_error")
_LIMIT_TOO_LOW = re.compile(r"max_\w*tokens.{0,80}(at least|minimum|greater than|limit was reached)", re.IGNORECASE)


def fullest_dialect(api: Api, vendor: str | None) -> Dialect:
    newer_limit = api.limit_fields[-1] if vendor in ("openai", "azure") else None
    return Dialect(newer_limit, stream_usage=True, ignore_eos="ignore_eos" in api.optional_fields and not vendor)


def next_dialect(api: Api, tried: list[Dialect], fault: Fault) -> Dialect | None:
    """What to try after the last of `tried` was refused: first without a field that the server names."""
    if fault.kind not in _REFUSALS:
        return None
    last = tried[-1]
    limit = last.limit_field or api.limit_fields[0]
    other_limit = next((name for name in api.limit_fields if name != limit), limit)
    without = {
        "ignore_eos": replace(last, ignore_eos=False),
        "stream_options": replace(last, stream_usage=last.stream_usage and "stream_options" not in api.optional_fields),
        limit: replace(last, limit_field=None if other_limit == api.limit_fields[0] else other_limit),
    }
    named = [dialect for name, dialect in without.items() if name in fault.message]
    # A server that names nothing gets every combination, those that lose the least first.
    guesses = [
        Dialect(None if name == api.limit_fields[0] else name, usage)
        for usage in ((True, False) if "stream_options" in api.optional_fields else (True,))
        for name in api.limit_fields
    ]
    return next((dialect for dialect in named + guesses if dialect not in tried), None)


def wants_longer_answer(fault: Fault) -> bool:
    """Some hosted models have a least answer length, or need room for reasoning."""
    return fault.kind in _REFUSALS and bool(_LIMIT_TOO_LOW.search(fault.message))


def ran_out_of_tokens(fault: Fault) -> bool:
    """The request was sound, but the model spent its limit on hidden reasoning. OpenAI may call that a 400."""
    return fault.kind == "empty" or (wants_longer_answer(fault) and "limit was reached" in fault.message)


def left_out(api: Api, dialect: Dialect, server: str | None) -> list[str]:
    """What that means for the run."""
    notes = []
    if not dialect.ignore_eos or server in ("ollama", "tgi"):  # these take the field and do nothing with it
        notes.append("no ignore_eos, so answers may end early")
    if "stream_options" in api.optional_fields and not dialect.stream_usage:
        notes.append("no stream_options")
    return notes
