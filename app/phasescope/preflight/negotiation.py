"""Which optional request fields to try on a server, and what to try next when it refuses them."""

import re

from msgspec.structs import replace

from phasescope.servers.engine import Engine
from phasescope.wire.api import Api, Dialect
from phasescope.wire.faults import Fault

_REFUSALS = ("http_400", "http_422", "stream_error")
_LIMIT_TOO_LOW = re.compile(r"max_\w*tokens.{0,80}(at least|minimum|greater than|limit was reached)", re.IGNORECASE)


def fullest_dialect(api: Api, vendor: str | None, engine: Engine) -> Dialect:
    """A paid API is sent only its own fields."""
    limit_field = None
    if vendor in ("openai", "azure"):  # their reasoning models refuse the older name
        limit_field = api.limit_fields[-1]
    has_options = "stream_options" in api.optional_fields
    return Dialect(
        limit_field=limit_field,
        ignore_eos="ignore_eos" in api.optional_fields and not vendor,
        running_usage=has_options and not vendor and engine.running_usage,
        timings_per_token=has_options and engine.timings_per_token,
        special_tokens=engine.special_tokens,
        worker_ids=has_options and not vendor and not engine.name,  # a gateway may hide that it is Dynamo
    )


def with_other_limit(api: Api, dialect: Dialect) -> Dialect:
    """The same dialect with the API's other name for the longest answer, if it has one."""
    default, *others = api.limit_fields
    if others and dialect.limit_field in (None, default):
        return replace(dialect, limit_field=others[0])
    return replace(dialect, limit_field=None)


def next_dialect(api: Api, tried: list[Dialect], fault: Fault) -> Dialect | None:
    """What to try after the last of `tried` was refused: first without a field that the server names."""
    last = tried[-1]
    if fault.kind == "http_500" and last.ignore_eos and "ignore_eos" in fault.message:
        return replace(last, ignore_eos=False)
    if fault.kind not in _REFUSALS:
        return None
    has_options = "stream_options" in api.optional_fields
    no_worker_ids = replace(last, worker_ids=False)
    no_token_details = replace(no_worker_ids, running_usage=False, timings_per_token=False, special_tokens=False)
    remedies = [
        ("nvext", no_worker_ids),
        ("ignore_eos", replace(last, ignore_eos=False)),
        ("continuous_usage_stats", no_token_details),
        ("timings_per_token", no_token_details),
        ("skip_special_tokens", no_token_details),
        ("stream_options", no_token_details),
        ("stream_options", replace(no_token_details, stream_usage=not has_options)),
        (last.limit_field or api.limit_fields[0], with_other_limit(api, last)),
    ]
    candidates = [dialect for field, dialect in remedies if field in fault.message]
    # A server that names nothing gets every combination, those that lose the least first.
    candidates += [no_worker_ids, no_token_details]
    bare = [Dialect(), with_other_limit(api, Dialect())]
    candidates += bare
    if has_options:
        candidates += [replace(dialect, stream_usage=False) for dialect in bare]
    return next((dialect for dialect in candidates if dialect not in tried), None)


def wants_longer_answer(fault: Fault) -> bool:
    """Some hosted models have a least answer length, or need room for reasoning."""
    return fault.kind in _REFUSALS and bool(_LIMIT_TOO_LOW.search(fault.message))


def ran_out_of_tokens(fault: Fault) -> bool:
    """The request was sound, but the model spent its limit on hidden reasoning. OpenAI may call that a 400."""
    return fault.kind == "empty" or (wants_longer_answer(fault) and "limit was reached" in fault.message)


def dialect_notes(api: Api, dialect: Dialect) -> list[str]:
    """What the fields that were left out mean for the run."""
    notes = []
    if not dialect.precedent.forced_tokens:
        notes.append("Answers may end early, since ignore_eos is not in force.")
    if "stream_options" in api.optional_fields and not dialect.stream_usage:
        notes.append("The server refuses stream_options.")
    return notes
