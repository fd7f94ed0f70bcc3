"""What to try next: the advice at a set-up's limit, with the value of each flag chosen by a model of the server.

Only flags of the scheduler and the KV cache are ever changed. None of them alters the model's answers or asks for more
hardware.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.diagnosis.flags import ServerFlags, flags_of
from phasescope.analysis.diagnosis.verdicts import Advice, Direction
from phasescope.analysis.figures.capacity import By
from phasescope.errors import InputError
from phasescope.prediction.capacity import find_limit, rounded_load, setting_at
from phasescope.prediction.caveats import doubts_about
from phasescope.prediction.effects import changes_for
from phasescope.prediction.fit import fit
from phasescope.prediction.observed import Observations
from phasescope.prediction.predict import quick_level
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting
from phasescope.tune.command import ServerCommand, Values
from phasescope.tune.trial import Setup

SELF_LED_SERVERS = ("vllm", "sglang", "llama.cpp", "simulator")

_WORTH_A_START = 1.04  # the predicted gain. A search resolves little less.
_BATCH_FACTORS = (2, 4, 8, 16, 32, 0.5)
_MOST_BATCH = 1024
_MOST_SLOTS = 256  # of llama.cpp
_ONE_CACHE_FOR_ALL_SLOTS = {"-kvu", "--kv-unified"}
_CHUNKS = (128, 256, 512, 1024, 2048, 4096, 8192)


_Plan = tuple[Advice, ...]  # changes that are made in one start


@dataclass(frozen=True)
class _Judged:
    plan: _Plan
    gain: float | None  # in capacity, as a factor; None if the model cannot tell
    load: float | None = None


def leads_from(setup: Setup, command: ServerCommand, observations: Observations, demand: Demand, by: By) -> list[Setup]:
    """`command` has the set-up's values, and `observations` are of its first trial."""
    trial = setup.trials[0]
    if trial.server not in SELF_LED_SERVERS or not (trial.search and trial.search.first_failing):
        return []
    flags = flags_of(trial.server)
    advised: list[_Plan] = [(advice,) for advice in trial.advice if _is_ours_to_take(advice, flags)]
    model = _model_of(observations, command, flags)
    judged = [_Judged(plan, None) for plan in advised]
    if model:
        judged = _judge(model, demand, [*advised, *_other_plans(model, flags)], by)
    gains = sorted((each for each in judged if each.load), key=lambda each: -(each.gain or 0))
    # What the measurements themselves point to is tried even if the model sees nothing in it.
    guesses = [each for each in judged if each.plan in advised and (each.gain is None or each.plan is advised[0])]
    leads: dict[frozenset[str | None], Setup] = {}
    for each in (*gains, *guesses):
        values = dict(setup.values)
        for advice in each.plan:
            values |= _values_for(advice, command, observations)
        reason = " and ".join(advice.action for advice in each.plan)
        predicted = each.load and rounded_load(by, trial.load * (each.gain or 1) or each.load)
        leads.setdefault(_flags_in(each.plan), Setup(values, reason, predicted))
    return list(leads.values())


def _flags_in(plan: _Plan) -> frozenset[str | None]:
    return frozenset(advice.flag for advice in plan)


def _is_ours_to_take(advice: Advice, flags: ServerFlags) -> bool:
    if advice.flag is None:
        return False
    if advice.flag in (flags.chunking, flags.mixed_chunks, flags.prefix_cache, flags.no_prefix_cache):
        return advice.direction in ("on", "off")
    sizes = (flags.batch_limit, flags.chunk_tokens, flags.memory_share, flags.cache_bytes, flags.cache_tokens)
    return advice.flag in sizes and bool(advice.value)


def _values_for(advice: Advice, command: ServerCommand, observations: Observations) -> Values:
    assert advice.flag
    if advice.direction in ("on", "off") or advice.value is None:
        return {advice.flag: advice.direction == "on"}
    if advice.flag == "--parallel":
        return with_slots(min(int(advice.value), _MOST_SLOTS), command, observations.identity.context_tokens)
    return {advice.flag: advice.value}


def with_slots(slots: int, command: ServerCommand, slot_tokens: int | None) -> Values:
    """llama.cpp divides --ctx-size among its slots. `slot_tokens` is the context that it reports for each now."""
    if _ONE_CACHE_FOR_ALL_SLOTS & set(command.words):
        return {"--parallel": slots}
    slot_tokens = slot_tokens or (command.number_of("--ctx-size") or 0) // (command.number_of("--parallel") or 1)
    if not slot_tokens:  # more slots could cut each one's context
        return {}
    return {"--parallel": slots, "--ctx-size": slots * slot_tokens}


def _model_of(observations: Observations, command: ServerCommand, flags: ServerFlags) -> ServerModel | None:
    """None if there is none to trust. The command states limits that the server may not."""
    config = observations.config
    config = replace(
        config,
        batch_limit=config.batch_limit or command.number_of(flags.batch_limit),
        chunk_tokens=config.chunk_tokens or command.number_of(flags.chunk_tokens),
    )
    try:
        model = fit(replace(observations, config=config))
    except InputError:
        return None
    return None if doubts_about(model) else model


def _other_plans(model: ServerModel, flags: ServerFlags) -> Iterator[_Plan]:
    """Advice aims at one level, where the best value for capacity may be several steps away."""
    limits = model.engine.limits

    def change(flag: str | None, what: str, value: int, now: float) -> Advice:
        direction: Direction = "raise" if value > now else "lower"
        return Advice(f"{direction} the {what}", flag, direction, value, "", "")

    def fits(batch: float | None, chunk: float | None) -> bool:
        """vLLM refuses a step's token budget that is smaller than its batch."""
        return (batch or 0) <= (chunk or math.inf)

    batches = []
    if limits.batch_limit:
        sizes = [int(limits.batch_limit * factor) for factor in _BATCH_FACTORS]
        sizes = [size for size in sizes if 1 <= size <= _MOST_BATCH]
        batches = [change(flags.batch_limit, "batch limit", size, limits.batch_limit) for size in sizes]
    chunks = []
    if flags.chunk_tokens:
        sizes = [size for size in _CHUNKS if size != limits.chunk_tokens]
        chunks = [change(flags.chunk_tokens, "chunk size", size, limits.chunk_tokens or max(_CHUNKS)) for size in sizes]
    yield from ((batch,) for batch in batches if fits(batch.value, limits.chunk_tokens))
    yield from ((chunk,) for chunk in chunks if fits(limits.batch_limit, chunk.value))
    if limits.prefix_cache is False and flags.no_prefix_cache:
        yield (Advice("turn on prefix caching", flags.no_prefix_cache, "off", None, "", ""),)
    elif limits.prefix_cache is False and flags.prefix_cache:
        yield (Advice("turn on prefix caching", flags.prefix_cache, "on", None, "", ""),)
    # A larger batch puts more prompts into one step, so it may pay only with smaller chunks, and they only with it.
    yield from (pair for pair in itertools.product(batches, chunks) if fits(pair[0].value, pair[1].value))


def _changed(model: ServerModel, plan: _Plan) -> ServerModel | None:
    """None if the model has no setting for a part of it."""
    for advice in plan:
        changes = changes_for(model, advice)
        if changes is None:
            return None
        model = model.changed(changes)
    return model


def _judge(model: ServerModel, demand: Demand, plans: Sequence[_Plan], by: By) -> list[_Judged]:
    """One level rules most plans out: it asks for more than the best so far that changes no other flag would hold."""
    try:
        limit = find_limit(model, demand, by)
    except InputError:
        return [_Judged(plan, None) for plan in plans]
    if limit.failing is None:
        return [_Judged(plan, None) for plan in plans]
    least = max(limit.failing, rounded_load(by, _WORTH_A_START * (limit.passing or 0)))
    to_beat: dict[frozenset[str | None], float] = {frozenset(): least}
    judged = []
    for plan in plans:
        changed = _changed(model, plan)
        if changed is None:
            judged.append(_Judged(plan, None))
            continue
        flags = _flags_in(plan)
        bar = max(load for others, load in to_beat.items() if others <= flags)
        try:
            passes = quick_level(changed, demand, setting_at(Setting(), by, bar)).passes
            found = find_limit(changed, demand, by, start=bar) if passes else None
        except InputError:
            found = None
        if found and found.passing:
            to_beat[flags] = max(found.failing or 0, rounded_load(by, _WORTH_A_START * found.passing))
            judged.append(_Judged(plan, found.passing / (limit.passing or limit.failing / 2), found.passing))
        else:
            judged.append(_Judged(plan, 1))
    return judged
