"""What a reader must know before trusting a prediction, in sentences."""

from collections.abc import Iterator, Sequence

from phasescope.analysis.figures.summary import RunWarning
from phasescope.display import counted, number, percent, plain
from phasescope.prediction.limits import Reach, defaulted
from phasescope.prediction.observed import MeasuredLevel
from phasescope.prediction.server_model import ServerModel
from phasescope.profile.model import Profile
from phasescope.servers.config import USUAL_ROUTING, routing_text
from phasescope.steps.cost import TRANSFER_SHARE

_FAR_TIMES = 2
# A model that is further than this from its own sources, at the median or at any level, does not describe the server.
_POOR_TTFT = 0.35
_POOR_TPOT = 0.15
_POOR_LEVEL = 1.5
_MOST_NAMES = 4

_LIMIT_TITLES = {
    "batch_limit": "a batch limit of {:,}",
    "chunk_tokens": "chunks of {:,} tokens",
    "cache_tokens": "a KV cache of {:,} tokens",
    "state_tokens": "a state for each request that takes as much of it as {:,} tokens",
}


def basis_text(model: ServerModel) -> str:
    observations = model.observations
    names = [plain(name, 60) for name in observations.sources[:_MOST_NAMES]]
    if len(observations.sources) > _MOST_NAMES:
        names.append(f"{len(observations.sources) - _MOST_NAMES} more")
    text = (
        f"The model is fitted to {counted(len(observations.levels), 'level')} of {', '.join(names)}. At the median it "
        f"is within {percent(model.misfit.ttft)} of their TTFT and {percent(model.misfit.tpot)} of their TPOT."
    )
    if observations.left_out:
        text += " It leaves out a slow or overloaded replica, so it is of a healthy fleet."
    changes = [f"{name}={str(value).lower()}" for name, value in model.typed_changes.items()]
    if changes:
        text += f" Changed since: {', '.join(changes)}."
    return text


def doubts_about(model: ServerModel) -> list[RunWarning]:
    """Reasons to distrust the model as a whole. They come before any figure."""
    doubts = []
    misfit = model.misfit
    if misfit.ttft > _POOR_TTFT or misfit.tpot > _POOR_TPOT or misfit.worst > _POOR_LEVEL:
        message = (
            f"The model cannot reproduce its own sources: it is off by {percent(misfit.ttft)} in TTFT and "
            f"{percent(misfit.tpot)} in TPOT at the median, and by {percent(misfit.worst)} at "
            f"{plain(misfit.worst_level, 40)}. The server may schedule in another way, or have changed or had other "
            "traffic meanwhile. Take these figures as a rough guide, and measure the load that matters."
        )
        doubts.append(RunWarning("poor_fit", message))
    if model.observations.hides_steps:
        message = (
            "The streams showed no common steps under load, as behind a balancer, a buffering proxy or a hosted API. "
            "The model is of batching servers, so these figures are a rough guide at best. "
            "Probe one replica at its own address, or name the replicas with --replica-header."
        )
        doubts.append(RunWarning("no_steps", message))
    return doubts


def mirrors_its_source(model: ServerModel) -> bool:
    """Whether it is the measured server as that stands, which forecasts and the effects of advice need."""
    observations = model.observations
    return not (doubts_about(model) or observations.left_out or observations.routing_is_unknown)


def distance_text(model: ServerModel, level: MeasuredLevel) -> str | None:
    """None for a level that is near what was measured."""
    beyond = Reach.of(model.observations).times_beyond(level)
    parts = [f"{number(times)}× the {what}" for what, times in beyond.items() if times >= _FAR_TIMES]
    if not parts:
        return None
    return f"far from what was measured: {' and '.join(parts)}"


def assumptions(model: ServerModel, profile: Profile, levels: Sequence[MeasuredLevel]) -> Iterator[RunWarning]:
    """Only those that these levels rest on."""
    limits = model.deployment.config
    reach = Reach.of(model.observations)
    inferred = [name for name in model.inferred if name in _LIMIT_TITLES and name not in model.changes.known()]
    if inferred:
        found = " and ".join(_LIMIT_TITLES[name].format(getattr(limits, name)) for name in inferred)
        message = f"The server does not state it, but its timings suggest {found}. Correct that with --set."
        yield RunWarning("inferred_limit", message)
    streams = max(level.streams for level in levels)
    defaults = defaulted(model)
    if (limits.batch_limit is None or "batch_limit" in defaults) and streams > reach.streams:
        room = f"the engine's default of {limits.batch_limit:,}" if limits.batch_limit else f"room for {streams:,.0f}"
        message = (
            f"The batch limit is unknown: the measurements reached {reach.streams:,.0f} streams. This assumes {room}; "
            "with less, requests queue and TTFT leaves its range. Give --set batch_limit=N."
        )
        yield RunWarning("assumed_batch_limit", message)
    cache_tokens = max(level.streams * level.lengths.context for level in levels)
    if limits.cache_tokens is None and cache_tokens > reach.cache_tokens:
        message = (
            f"The size of the KV cache is unknown: the measurements used about {reach.cache_tokens:,.0f} tokens. "
            f"This assumes room for {cache_tokens:,.0f}; with less, requests queue or are preempted. "
            "Give --set cache_tokens=N."
        )
        yield RunWarning("assumed_cache", message)
    longest = max(level.lengths.prompts[-1] for level in levels)
    if limits.chunk_tokens is None and longest > _FAR_TIMES * reach.prompt_tokens:
        message = "This assumes that a prompt is computed in one step. If it is chunked, give --set chunk_tokens=N."
        yield RunWarning("assumed_whole_prompts", message)
    if "chunk_tokens" in defaults and longest > (limits.chunk_tokens or 0):
        message = f"This assumes the engine's default chunks of {limits.chunk_tokens:,}. Give --set chunk_tokens=N."
        yield RunWarning("assumed_chunks", message)
    if limits.prefix_cache is None and any(level.lengths.cached_tokens for level in levels):
        message = "This assumes that the server caches prefixes. If it does not, give --set prefix_cache=off."
        yield RunWarning("assumed_prefix_cache", message)
    yield from _fleet_assumptions(model)
    slos = [profile.slo, *(kind.slo for kind in profile.classes)]
    if any(slo.first_answer_ms for slo in slos) and not model.observations.reasoning_shares:
        message = "The sources show no reasoning, so this takes the first token for the first answer."
        yield RunWarning("assumed_no_reasoning", message)
    if profile.slo.errors is not None:
        yield RunWarning("assumed_no_errors", "No request fails in the model, so the limit on errors is not tested.")
    if any(kind.model for kind in profile.classes):
        yield RunWarning("assumed_one_model", "Every class runs on the one fitted model, with no cost for its adapter.")
    if any(kind.images for kind in profile.classes):
        message = "An image counts as prompt tokens here. The time of the vision encoder is left out."
        yield RunWarning("assumed_images", message)
    if model.observations.config.speculative:
        message = "The server decodes speculatively. TPOT holds only for text like that measured, and ITL not at all."
        yield RunWarning("speculative", message)


def _fleet_assumptions(model: ServerModel) -> Iterator[RunWarning]:
    config = model.deployment.config
    observations = model.observations
    if names := [plain(name, 60) for name in observations.left_out[:_MOST_NAMES]]:
        message = (
            f"The fit leaves out {' and '.join(names)}, which the source shows to be slow or overloaded. These figures "
            "are of a fleet whose workers are all like the others, so yours does worse until that is mended."
        )
        yield RunWarning("outlier_left_out", message)
    if config.workers > 1:
        routing = f"{routing_text(config.routing or USUAL_ROUTING)} routing"
        if config.routing is None:
            routing += ". Yours is unknown, so the ranges cover the others too; give --set routing=HOW"
        elif model.changes.routing is None:
            routing += ", as in the source"
        yield RunWarning("assumed_replicas", f"This assumes equal workers with the same settings, and {routing}.")
    if config.prefill_pool and not (config.transfer_tok_s or observations.config.prefill_pool):
        message = (
            f"This assumes that sending a prompt's KV cache to its decode worker takes {percent(TRANSFER_SHARE)} of "
            "the time to compute it, as on InfiniBand or NVLink. For a slower link, give --set transfer_tok_s=N."
        )
        yield RunWarning("assumed_transfer", message)
