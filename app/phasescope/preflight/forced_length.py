"""Finds out what ignore_eos does on this server: whether it forces an answer's length, does nothing, or breaks it."""

from msgspec.structs import replace

from phasescope.client.http.single_request import SingleRequestClient, TimedReply
from phasescope.events import IdleTimings
from phasescope.preflight.discovery import ServerFacts
from phasescope.preflight.idle import OnProgress
from phasescope.profile.model import MAX_TOKENS, Profile
from phasescope.servers.engines import engine_named
from phasescope.workload.lengths import quantile

_ONE_WORD_PROMPT = "Reply with the single word OK and nothing else."
_LEAST_TOKENS = 12  # far more than the word takes
_MOST_TOKENS = 256
_BUDGET_MS = 600
_BREAKAGES = ("stream_error", "http_400", "http_500", "truncated", "bad_event")


async def try_ignore_eos(
    client: SingleRequestClient, profile: Profile, facts: ServerFacts, idle: IdleTimings | None, progress: OnProgress
) -> None:
    """Asks for one word under a far higher limit, and leaves what that shows in the client's dialect."""
    http = client.http
    obeys = engine_named(facts.server).obeys_ignore_eos
    if not http.dialect.ignore_eos or obeys is False:
        return
    progress("trying ignore_eos")
    tokens = _tokens_to_ask(profile, facts, idle)
    reply = await client.call(_ONE_WORD_PROMPT, tokens)
    if _broke(reply):
        http.dialect = replace(http.dialect, ignore_eos=False)
        plain_reply = await client.call(_ONE_WORD_PROMPT, tokens)
        http.dialect = replace(http.dialect, ignore_eos=True)
        reply = await client.call(_ONE_WORD_PROMPT, tokens)  # one error may be chance
        if _broke(reply) and not plain_reply.fault:
            http.dialect = replace(http.dialect, ignore_eos=False)
            return
    if not reply.fault and max(len(reply.times_us), reply.usage.output_tokens or 0) < tokens - 1:
        return
    precedent = http.dialect.precedent
    precedent.context_tokens = facts.context_tokens
    if obeys:
        precedent.forced_tokens = MAX_TOKENS
    elif not reply.fault and _reasoning_tokens(reply) < tokens / 2:  # reasoning alone may fill any limit
        precedent.forced_tokens = tokens


def _tokens_to_ask(profile: Profile, facts: ServerFacts, idle: IdleTimings | None) -> int:
    """As many as the workload asks for, as far as time allows."""
    tokens = min(_MOST_TOKENS, max(quantile(kind.output_tokens, 0.95) for kind in profile.classes))
    if idle and idle.token_ms:
        tokens = min(tokens, round(_BUDGET_MS / idle.token_ms))
    if facts.context_tokens:
        tokens = min(tokens, facts.context_tokens // 2)
    return max(_LEAST_TOKENS, tokens)


def _reasoning_tokens(reply: TimedReply) -> int:
    return max(reply.reasoning_events, reply.usage.reasoning_tokens or 0)


def _broke(reply: TimedReply) -> bool:
    return reply.fault is not None and reply.fault.kind in _BREAKAGES
