"""Whether several addresses are replicas of one model, and what holds for them all."""

from collections.abc import Sequence

from msgspec.structs import replace

from phasescope.display import plain
from phasescope.errors import ServerError
from phasescope.preflight.discovery import ServerFacts
from phasescope.servers.config import combined
from phasescope.servers.engines import engine_named
from phasescope.wire.precedent import same_model


def check_same_model(first_name: str, first: ServerFacts, other_name: str, other: ServerFacts) -> None:
    """By their lists, since some servers answer whatever model a request names."""
    wanted = first.model or ""
    listed = [wanted] if wanted in first.models else first.models
    if listed and other.models and not any(same_model(one, another) for one in listed for another in other.models):
        raise ServerError(
            f"{other_name} serves {plain(other.models[0], 80)}, and {first_name} serves {plain(listed[0], 80)}. "
            "Several addresses must be replicas of one model. To set two models side by side, run each and use "
            "`phasescope compare`."
        )


def narrow_to_all(facts: ServerFacts, others: Sequence[ServerFacts]) -> list[str]:
    """Leaves in the first address's `facts` only what the others share. Returns notes on how they differ."""
    everyone = [facts, *others]
    notes = []
    contexts = sorted({each.context_tokens for each in everyone if each.context_tokens})
    if len(contexts) > 1:
        notes.append(f"Their contexts are {contexts[0]:,} to {contexts[-1]:,} tokens, and the shortest is used.")
    facts.context_tokens = min(contexts, default=None)
    facts.max_input_tokens = min(filter(None, (each.max_input_tokens for each in everyone)), default=None)
    servers = sorted({each.server for each in everyone if each.server})
    if len(servers) > 1:
        notes.append(f"They run {' and '.join(servers)}, so no advice names a flag.")
        facts.server = next((server for server in servers if engine_named(server).is_simulated), None)
    if len(servers) > 1 or engine_named(facts.server).settings_page:  # those on metrics pages come combined
        engines = sum(each.config.replicas or 1 for each in others)
        limits = {each.config.batch_limit for each in everyone if each.config.batch_limit}
        if len(limits) > 1:
            notes.append(f"Their batch limits are {min(limits):,} to {max(limits):,}.")
        shared = combined([each.config for each in everyone])
        facts.config = replace(shared, replicas=max(facts.config.replicas or 1, engines + 1))
    return notes
