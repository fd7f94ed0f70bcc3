"""A few uncounted requests that learn how to talk to the server, or end a hopeless run with the cause and the fix."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from phasescope.display import counted, milliseconds, number, plain
from phasescope.engine.http.single_request import Call, SingleRequestClient
from phasescope.engine.replicas import Replica
from phasescope.errors import ServerError
from phasescope.events import IdleTimings, ServerConfig
from phasescope.hints import hint_for
from phasescope.preflight.discovery import ServerFacts, list_models, read_settings
from phasescope.preflight.idle import time_idle
from phasescope.preflight.negotiation import (
    fullest_dialect,
    left_out,
    next_dialect,
    ran_out_of_tokens,
    wants_longer_answer,
)
from phasescope.profile.model import Profile
from phasescope.wire.api import Dialect
from phasescope.wire.faults import Fault
from phasescope.workload.lengths import typical
from phasescope.workload.text import MIN_WORDS, Calibration
from phasescope.workload.validate import check_fit

T = TypeVar("T")
Progress = Callable[[str], None]

_LOADING_WAIT_S = 600
_BUSY_WAIT_S = 3
_FIRST_ANSWER_TOKENS = 4
_ROOMIER_ANSWER_TOKENS = 16


@dataclass(frozen=True)
class Findings:
    model: str
    server: str | None = None
    context_tokens: int | None = None
    config: ServerConfig = field(default_factory=ServerConfig)
    dialect: Dialect = field(default_factory=Dialect)
    calibration: Calibration = field(default_factory=Calibration)
    idle: IdleTimings | None = None
    notes: list[str] = field(default_factory=list)


async def name_model(caller: SingleRequestClient, progress: Progress) -> Findings:
    """All that a run without the preflight asks, and only if no model was named."""
    facts = await _find_model(caller, None, progress)
    return Findings(facts.model or "", facts.server)


async def preflight(
    caller: SingleRequestClient, profile: Profile, progress: Progress, replicas: Sequence[Replica] = ()
) -> Findings:
    client, endpoint = caller.client, caller.route.endpoint
    facts = await _find_model(caller, profile.target.model, progress)
    client.model = facts.model or ""
    if facts.context_tokens:
        check_fit(profile, facts.context_tokens)
    first = await _find_dialect(caller, profile, facts, progress)
    await read_settings(caller, facts, replicas)
    if facts.context_tokens:
        check_fit(profile, facts.context_tokens)
    idle, calibration = await time_idle(caller, profile, facts.context_tokens, first, progress)
    lacks = left_out(client.api, client.dialect, facts.server or endpoint.vendor)
    if first.usage.input_tokens is None and not first.fault:
        lacks.append("no usage, so token counts are estimates")
    if facts.context_tokens is None:
        lacks.append("no context length given")
    notes = [_found(facts, idle), *([f"Left out: {'; '.join(lacks)}."] if lacks else [])]
    return Findings(
        client.model, facts.server, facts.context_tokens, facts.config, client.dialect, calibration, idle, notes
    )


async def _find_model(caller: SingleRequestClient, wanted: str | None, progress: Progress) -> ServerFacts:
    progress("asking for its models")
    facts = await _patiently(lambda: list_models(caller, wanted), lambda facts: facts.listing_fault, progress)
    fault = facts.listing_fault
    if fault and (
        fault.kind in ("connect", "tls", "not_a_stream")
        or (not wanted and fault.kind in ("http_401", "http_403", "http_503"))
    ):
        raise _hopeless(caller, fault)
    if not facts.model:
        # Only a request can tell a server with no list of models from an address with no server.
        caller.client.model = "default"
        call = await caller.call(caller.text(MIN_WORDS), _FIRST_ANSWER_TOKENS)
        if call.fault:
            raise _hopeless(caller, call.fault, "It lists no models either; if the address is right, give --model.")
        facts.model = caller.client.model
    return facts


async def _find_dialect(caller: SingleRequestClient, profile: Profile, facts: ServerFacts, progress: Progress) -> Call:
    client = caller.client
    progress("sending a first request")
    tried = [fullest_dialect(client.api, caller.route.endpoint.vendor)]
    longer_answers = (_ROOMIER_ANSWER_TOKENS, max(typical(kind.output_tokens) for kind in profile.classes))
    while True:
        client.dialect = tried[-1]
        call = await _patiently(
            lambda: caller.call(caller.text(MIN_WORDS), _FIRST_ANSWER_TOKENS), lambda call: call.fault, progress
        )
        longer = next((tokens for tokens in longer_answers if tokens > client.min_output_tokens), None)
        if call.fault and wants_longer_answer(call.fault) and longer:
            client.min_output_tokens = longer
            continue
        if call.fault is None or ran_out_of_tokens(call.fault):
            return call
        if wants_longer_answer(call.fault):
            raise _hopeless(caller, call.fault, "Raise --output-tokens.")
        if (dialect := next_dialect(client.api, tried, call.fault)) is None:
            known = ", ".join(plain(name, 60) for name in facts.models[:8])
            unlisted = facts.models and facts.model not in facts.models and call.fault.kind in ("http_400", "http_404")
            raise _hopeless(caller, call.fault, f"Give --model one of: {known}." if unlisted else None)
        tried.append(dialect)


async def _patiently(
    attempt: Callable[[], Awaitable[T]], fault_in: Callable[[T], Fault | None], progress: Progress
) -> T:
    """Waits long for a server that says it is loading, and a moment for one that is busy."""
    loop = asyncio.get_running_loop()
    began_s = loop.time()
    while True:
        fault = fault_in(result := await attempt())
        if fault is None or fault.kind not in ("http_429", "http_502", "http_503", "http_529"):
            return result
        words = fault.message.lower()
        loading = any(sign in words for sign in ("loading", "starting", "not ready", "warming", "initiali"))
        if (waited_s := loop.time() - began_s) > (
            _LOADING_WAIT_S if loading and "overload" not in words else _BUSY_WAIT_S
        ):
            return result
        progress(f"waiting for the server, which says: {plain(fault.message, 60)}")
        await asyncio.sleep(min(0.25 + waited_s / 4, 2))


def _hopeless(caller: SingleRequestClient, fault: Fault, fix: str | None = None) -> ServerError:
    what = f"{fault.message.rstrip('.')}."
    if fault.kind not in ("connect", "tls"):
        what = f"{caller.route.endpoint.shown} answered with {fault.kind}: {what}"
    return ServerError(
        f"{what if what.startswith('http') else what[0].upper() + what[1:]} {fix or hint_for(fault.kind)}"
    )


def _found(facts: ServerFacts, idle: IdleTimings | None) -> str:
    about = [plain(facts.model or "", 80) + (f" on {facts.server}" if facts.server else "")]
    about += [f"context {facts.context_tokens:,}"] if facts.context_tokens else []
    about += [counted(facts.config.batch_limit, "slot")] if facts.config.batch_limit else []
    if idle is None:
        return f"Found {', '.join(about)}. It sent no output to time."
    timings = [f"{milliseconds(idle.floor_ms)} to start"]
    timings += [f"{milliseconds(ttft_ms)} for {tokens:,} prompt tokens" for tokens, ttft_ms in idle.prefill[-1:]]
    timings += [f"{number(1000 / idle.token_ms)} tok/s"] if idle.token_ms else []
    return (
        f"Found {', '.join(about)}. Idle{' (SIMULATED)' if facts.server == 'simulator' else ''}: {', '.join(timings)}."
    )
