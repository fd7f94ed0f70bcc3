"""A few uncounted requests that learn how to talk to the server, or end a hopeless run with the cause and the fix."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from phasescope.client.http.single_request import SingleRequestClient, TimedReply
from phasescope.client.metrics.addresses import PageAddress
from phasescope.client.metrics.scraper import is_balanced
from phasescope.display import capitalized, counted, milliseconds, number, plain
from phasescope.errors import ServerError
from phasescope.events import IdleTimings
from phasescope.hints import hint_for
from phasescope.preflight.addresses import check_same_model, narrow_to_all
from phasescope.preflight.discovery import ServerFacts, list_models, read_settings
from phasescope.preflight.findings import Findings
from phasescope.preflight.forced_length import try_ignore_eos
from phasescope.preflight.idle import OnProgress, time_idle
from phasescope.preflight.images import ImagesRefused, time_images, with_images_timed
from phasescope.preflight.negotiation import (
    dialect_notes,
    fullest_dialect,
    next_dialect,
    ran_out_of_tokens,
    wants_longer_answer,
    with_other_limit,
)
from phasescope.preflight.other_traffic import METRICS_TIMEOUT_S, count_other_requests
from phasescope.profile.model import Profile, RequestClass
from phasescope.servers.engines import NAMES_BY_SERVER_HEADER, engine_named
from phasescope.wire.faults import Fault
from phasescope.wire.ignore_eos import breaks_model
from phasescope.wire.precedent import Precedent
from phasescope.workload.lengths import typical
from phasescope.workload.text import MIN_WORDS
from phasescope.workload.validate import check_fit

T = TypeVar("T")

_LOADING_WAIT_S = 600  # a large model takes minutes to load
_BUSY_WAIT_S = 3
_LONGEST_RETRY_S = 2
_WORTH_WAITING = ("http_429", "http_502", "http_503", "http_529")
_LOADING_SIGNS = ("loading", "starting", "not ready", "warming", "initiali")
_IMAGES_FIX = "Requests without images work. Check that the model takes images, and as many and as large as these."
_FIRST_ANSWER_TOKENS = 4
_ROOMIER_ANSWER_TOKENS = 16  # the least that some hosted models take
_MODELS_SHOWN = 8


async def name_model(client: SingleRequestClient, progress: OnProgress) -> Findings:
    """All that a run without the preflight asks, and only if no model was named."""
    facts, _ = await _find_common_model(client, None, progress)
    return Findings(facts.model or "", facts.server)


async def preflight(
    client: SingleRequestClient, profile: Profile, progress: OnProgress, replicas: Sequence[PageAddress] = ()
) -> Findings:
    """`replicas` are the metrics pages, on which vLLM gives its settings."""
    http = client.http
    facts, others = await _find_common_model(client, profile.target.model, progress)
    http.model = facts.model or ""
    check_fit(profile, facts.context_tokens, facts.max_input_tokens)
    first = await _find_dialect(client, profile, facts, progress)
    if first.overran:
        first = await _try_to_limit_answers(client, first)
    if not first.replica or profile.target.replica_header:
        http.dialect = replace(http.dialect, worker_ids=False)
    facts.server = facts.server or NAMES_BY_SERVER_HEADER.get(first.server_header)
    await read_settings(client, facts, replicas)
    differences = []
    if others:
        client = await _try_each_address(client, others, progress)
        differences = narrow_to_all(facts, others)
    check_fit(profile, facts.context_tokens, facts.max_input_tokens)
    class_notes = await _try_each_class(client, profile, facts, progress)
    http.dialect = replace(http.dialect, counts_cached=engine_named(facts.server).counts_cached)
    longest_prompt = facts.max_input_tokens or facts.context_tokens
    idle, calibration = await time_idle(client, profile, longest_prompt, first, progress)
    balanced = await is_balanced(replicas, METRICS_TIMEOUT_S)
    if idle and replicas and engine_named(facts.server).metrics:
        idle = replace(idle, other_requests=await count_other_requests(client, replicas))
    await try_ignore_eos(client, profile, facts, idle, progress)
    calibration = replace(calibration, context_tokens=facts.context_tokens, max_input_tokens=facts.max_input_tokens)

    notes = [f"{_identity(facts)} {_idle_speed(facts, idle)}"]
    try:
        images = await time_images(client, profile, idle, calibration, progress)
    except ImagesRefused as refusal:
        raise _hopeless(client, refusal.fault, _IMAGES_FIX) from None
    check_fit(profile, facts.context_tokens, facts.max_input_tokens, images.tokens)
    calibration = replace(calibration, image_tokens=tuple(images.tokens.items()))
    if idle:
        idle = with_images_timed(idle, images, profile)
    notes += images.notes
    if fleet := _fleet_notes(client, profile) + differences:
        notes.append(" ".join(fleet))
    if caveats := dialect_notes(http.api, http.dialect) + _caveats(facts, first) + class_notes:
        notes.append(" ".join(caveats))
    return Findings(
        http.model, facts.server, facts.context_tokens, facts.config, http.dialect, calibration, idle, notes, balanced
    )


async def _tiny_request(client: SingleRequestClient) -> TimedReply:
    return await client.call(client.text(MIN_WORDS), _FIRST_ANSWER_TOKENS)


async def _patient_request(client: SingleRequestClient, progress: OnProgress) -> TimedReply:
    return await _patiently(partial(_tiny_request, client), lambda reply: reply.fault, progress)


async def _find_common_model(
    client: SingleRequestClient, wanted: str | None, progress: OnProgress
) -> tuple[ServerFacts, list[ServerFacts]]:
    """What the first address says of itself, and what the others do."""
    facts = await _find_model(client, wanted, progress)
    others = []
    for route in client.routes[1:]:
        others.append(await _find_model(client.at(route), facts.model, progress))
        check_same_model(client.route.name, facts, route.name, others[-1])
    return facts, others


async def _try_each_address(
    client: SingleRequestClient, others: Sequence[ServerFacts], progress: OnProgress
) -> SingleRequestClient:
    """Returns a client for the quickest, so that a slow replica does not set what counts as idle."""
    progress("sending a request to each address")

    async def pace_ms(one: SingleRequestClient, facts: ServerFacts | None) -> float:
        reply = await _patient_request(one, progress)
        if reply.fault and not ran_out_of_tokens(reply.fault):
            raise _hopeless(one, reply.fault, _model_fix(facts, reply.fault) if facts else None)
        if facts:
            await read_settings(one, facts, ())
        return reply.mean_gap_ms

    clients = [client.at(route) for route in client.routes]
    paces_ms = await asyncio.gather(*map(pace_ms, clients, [None, *others]))
    return clients[paces_ms.index(min(paces_ms))]


async def _try_each_class(
    client: SingleRequestClient, profile: Profile, facts: ServerFacts, progress: OnProgress
) -> list[str]:
    """Those that send another model, headers or body than the heaviest. Returns notes on their models."""
    notes = []
    tried = [_own_settings(profile.heaviest_class)]
    for index, kind in enumerate(profile.classes):
        if kind.model and facts.models and kind.model not in facts.models:
            notes.append(f"It does not list {plain(kind.model, 80)}, so it may answer with another model.")
        if _own_settings(kind) in tried:
            continue
        tried.append(_own_settings(kind))
        progress(f"sending a request of the class {plain(kind.name)}")
        for route in client.routes:
            one = client.at(route).as_class(index)
            reply = await _patient_request(one, progress)
            if reply.fault and not ran_out_of_tokens(reply.fault):
                raise _hopeless(one, reply.fault, _class_fix(kind, facts, reply.fault))
    return list(dict.fromkeys(notes))


def _own_settings(kind: RequestClass) -> tuple[object, ...]:
    return kind.model, kind.headers, kind.extra_body


def _class_fix(kind: RequestClass, facts: ServerFacts, fault: Fault) -> str | None:
    if not any(_own_settings(kind)):
        return _model_fix(facts, fault)
    subject = f"That was a request of the class {plain(kind.name)}."
    if kind.model and facts.models and kind.model not in facts.models and fault.kind in ("http_400", "http_404"):
        return f"{subject} Set its model to one of: {_listed(facts)}."
    return f"{subject} Check its model, headers and extra_body."


def _fleet_notes(client: SingleRequestClient, profile: Profile) -> list[str]:
    notes = []
    if len(client.routes) > 1:
        notes.append(f"The load goes to {len(client.routes)} addresses in turn. {client.route.name} was timed.")
    elif len(client.replicas) > 1:
        notes.append(f"The replies have named {len(client.replicas):,} replicas so far.")
    if profile.target.replica_header and not client.replicas:
        notes.append(f"No reply had the header {profile.target.replica_header}, so it will name no replica.")
    return notes


async def _find_model(client: SingleRequestClient, wanted: str | None, progress: OnProgress) -> ServerFacts:
    progress("asking for its models")
    facts = await _patiently(lambda: list_models(client, wanted), lambda facts: facts.listing_fault, progress)
    if fault := facts.listing_fault:
        unreachable = fault.kind in ("connect", "tls", "not_a_stream")
        list_withheld = fault.kind in ("http_401", "http_403", "http_503")
        if unreachable or (list_withheld and not wanted):
            raise _hopeless(client, fault)
    if not facts.model:
        # Only a request can tell a server with no list of models from an address with no server.
        client.http.model = "default"
        reply = await _tiny_request(client)
        if reply.fault and facts.hides_model:
            raise _hopeless(client, reply.fault, "The router does not know its workers' model. Give --model.")
        if reply.fault:
            raise _hopeless(client, reply.fault, "It lists no models either. If the address is right, give --model.")
        facts.model = (facts.hides_model and reply.model) or client.http.model
    return facts


async def _find_dialect(
    client: SingleRequestClient, profile: Profile, facts: ServerFacts, progress: OnProgress
) -> TimedReply:
    """Leaves the client with the fullest dialect that the server takes, and returns the reply that it gave."""
    http = client.http
    progress("sending a first request")
    tried = [fullest_dialect(http.api, client.route.endpoint.vendor, engine_named(facts.server))]
    if http.api.name != "completions" and breaks_model(http.model, facts.weights):  # completions are not parsed
        tried = [replace(tried[0], ignore_eos=False)]
    longer_answers = (_ROOMIER_ANSWER_TOKENS, max(typical(kind.output_tokens) for kind in profile.classes))
    while True:
        http.dialect = replace(tried[-1], precedent=Precedent())  # so that replies change none of `tried`
        reply = await _patient_request(client, progress)
        fault = reply.fault
        longer = next((tokens for tokens in longer_answers if tokens > http.min_output_tokens), None)
        if fault and wants_longer_answer(fault) and longer:
            http.min_output_tokens = longer
            continue
        if fault is None or ran_out_of_tokens(fault):
            return reply
        if wants_longer_answer(fault):
            raise _hopeless(client, fault, "Raise --output-tokens.")
        dialect = next_dialect(http.api, tried, fault)
        if dialect is None:
            raise _hopeless(client, fault, _class_fix(profile.heaviest_class, facts, fault))
        tried.append(dialect)


async def _try_to_limit_answers(client: SingleRequestClient, overrun: TimedReply) -> TimedReply:
    """A server that ignores one name of the limit may obey the other."""
    http = client.http
    ignored = http.dialect
    http.dialect = with_other_limit(http.api, ignored)
    if http.dialect != ignored:
        reply = await _tiny_request(client)
        if not reply.fault and not reply.overran:
            return reply
    http.dialect = replace(ignored, ignore_eos=False)  # with no limit, nothing else would end an answer
    if overrun.usage.output_tokens is None:  # it was hung up on, so waiting for the others would gain no usage either
        http.overrun_events = 0
    return overrun


def _model_fix(facts: ServerFacts, fault: Fault) -> str | None:
    if not facts.models or facts.model in facts.models or fault.kind not in ("http_400", "http_404"):
        return None
    return f"Give --model one of: {_listed(facts)}."


def _listed(facts: ServerFacts) -> str:
    return ", ".join(plain(name, 60) for name in facts.models[:_MODELS_SHOWN])


async def _patiently(
    attempt: Callable[[], Awaitable[T]], fault_in: Callable[[T], Fault | None], progress: OnProgress
) -> T:
    """Waits long for a server that says it is loading, and a moment for one that is busy."""
    loop = asyncio.get_running_loop()
    began_s = loop.time()
    while True:
        result = await attempt()
        fault = fault_in(result)
        waited_s = loop.time() - began_s
        if fault is None or fault.kind not in _WORTH_WAITING or waited_s > _patience_s(fault):
            return result
        progress(f"waiting for the server, which says: {plain(fault.message, 60)}")
        await asyncio.sleep(min(0.25 + waited_s / 4, _LONGEST_RETRY_S))


def _patience_s(fault: Fault) -> float:
    words = fault.message.lower()
    if any(sign in words for sign in _LOADING_SIGNS) and "overload" not in words:
        return _LOADING_WAIT_S
    return _BUSY_WAIT_S


def _hopeless(client: SingleRequestClient, fault: Fault, fix: str | None = None) -> ServerError:
    cause = f"{fault.message.rstrip('.')}."
    if fault.kind in ("connect", "tls", "client_limit"):
        cause = capitalized(cause)
    else:
        cause = f"{client.route.endpoint.shown} answered with {fault.kind}: {cause}"
    return ServerError(f"{cause} {fix or hint_for(fault.kind, fault.message)}")


def _identity(facts: ServerFacts) -> str:
    found = f"Found {plain(facts.model or '', 80)}"
    if facts.server:
        found += f" on {facts.server}"
    limits = []
    if facts.context_tokens:
        limits.append(f"a context of {facts.context_tokens:,} tokens")
    if facts.config.batch_limit:
        limits.append(f"a batch limit of {facts.config.batch_limit:,}")
    if limits:
        found += f", with {' and '.join(limits)}"
    return f"{found}."


def _idle_speed(facts: ServerFacts, idle: IdleTimings | None) -> str:
    if idle is None:
        return "It sent no output to time."
    speed = "When idle (SIMULATED)" if engine_named(facts.server).is_simulated else "When idle"
    if idle.other_requests:
        speed = f"Beside {counted(idle.other_requests, 'other request')}"
    speed += f", TTFT is {milliseconds(idle.floor_ms)} for a tiny prompt"
    if idle.prefill:
        tokens, ttft_ms = idle.prefill[-1]
        speed += f" and {milliseconds(ttft_ms)} for {tokens:,} tokens"
    if idle.token_ms:
        speed += f", and one stream gets {number(1000 / idle.token_ms)} tok/s"
    return f"{speed}."


def _caveats(facts: ServerFacts, first: TimedReply) -> list[str]:
    caveats = []
    if first.overran:
        caveats.append("The server ignores max_tokens, so answers will be longer than asked.")
    elif first.usage.input_tokens is None and not first.fault:
        caveats.append("It reports no usage, so token counts are estimates.")
    if facts.context_tokens is None:
        caveats.append("Its context length is not known.")
    return caveats
