"""What to try next: the advice at a set-up's limit, with the value of each flag chosen by a model of the server.

Only flags of the scheduler and the KV cache are ever changed. None of them alters the model's answers or asks for more
hardware.
"""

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
from phasescope.tuning.command import ServerCommand, Values
from phasescope.tuning.trial import Setup

SELF_LED_SERVERS = ("vllm", "sglang", "llama.cpp", "simulator")

_WORTH_A_START = 1.04  # the predicted gain. A search resolves little less.
_BATCH_FACTORS = (2, 4, 8, 16, 32, 0.5)
_MOST_BATCH = 1024
_CHUNKS = (128, 256, 512, 1024, 2048, 4096, 8192)


@dataclass(frozen=True)
class _Judged:
    advice: Advice
    gain: float | None  # in capacity, as a factor; None if the model cannot tell
    load: float | None = None


def leads_from(setup: Setup, command: ServerCommand, observations: Observations, demand: Demand, by: By) -> list[Setup]:
    """`command` has the set-up's values, and `observations` are of its first trial."""
    trial = setup.trials[0]
    if trial.server not in SELF_LED_SERVERS or not (trial.search and trial.search.first_failing):
        return []
    flags = flags_of(trial.server)
    advised = [advice for advice in trial.advice if _is_ours_to_take(advice, flags)]
    model = _model_of(observations, command, flags)
    judged = [_Judged(advice, None) for advice in advised]
    if model:
        judged = _judge(model, demand, [*advised, *_other_values(model, flags)], by)
    gains = sorted((each for each in judged if each.load), key=lambda each: -(each.gain or 0))
    # What the measurements themselves point to is tried even if the model sees nothing in it.
    guesses = [each for each in judged if each.advice in advised and (each.gain is None or each.advice is advised[0])]
    leads: dict[str | None, Setup] = {}
    for each in (*gains, *guesses):
        values = {**setup.values, **_values_for(each.advice, command, flags)}
        predicted = each.load and rounded_load(by, trial.load * (each.gain or 1) or each.load)
        leads.setdefault(each.advice.flag, Setup(values, each.advice.action, predicted))
    return list(leads.values())


def _is_ours_to_take(advice: Advice, flags: ServerFlags) -> bool:
    if advice.flag is None:
        return False
    if advice.flag in (flags.chunking, flags.mixed_chunks, flags.prefix_cache, flags.no_prefix_cache):
        return advice.direction in ("on", "off")
    sizes = (flags.batch_limit, flags.chunk_tokens, flags.memory_share, flags.cache_bytes, flags.cache_tokens)
    return advice.flag in sizes and bool(advice.value)


def _values_for(advice: Advice, command: ServerCommand, flags: ServerFlags) -> Values:
    assert advice.flag
    if advice.direction in ("on", "off") or advice.value is None:
        return {advice.flag: advice.direction == "on"}
    values = {advice.flag: advice.value}
    context_tokens = command.number_of("--ctx-size")
    slots = command.number_of("--parallel")
    if advice.flag == flags.batch_limit == "--parallel" and context_tokens and slots:  # llama.cpp's slots share it
        values["--ctx-size"] = context_tokens // slots * int(advice.value)
    return values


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


def _other_values(model: ServerModel, flags: ServerFlags) -> Iterator[Advice]:
    """Advice aims at one level, where the best value for capacity may be several steps away."""
    limits = model.engine.limits

    def change(flag: str | None, what: str, value: int, now: float) -> Advice:
        direction: Direction = "raise" if value > now else "lower"
        return Advice(f"{direction} the {what}", flag, direction, value, "", "")

    if limits.batch_limit:
        # vLLM refuses a step's token budget that is smaller than its batch.
        most = min(_MOST_BATCH, limits.chunk_tokens or _MOST_BATCH)
        for factor in _BATCH_FACTORS:
            if 1 <= limits.batch_limit * factor <= most:
                yield change(flags.batch_limit, "batch limit", int(limits.batch_limit * factor), limits.batch_limit)
    if flags.chunk_tokens:
        for tokens in _CHUNKS:
            if tokens != limits.chunk_tokens and tokens >= (limits.batch_limit or 0):
                yield change(flags.chunk_tokens, "chunk size", tokens, limits.chunk_tokens or max(_CHUNKS))
    if limits.prefix_cache is False and flags.no_prefix_cache:
        yield Advice("turn on prefix caching", flags.no_prefix_cache, "off", None, "", "")
    elif limits.prefix_cache is False and flags.prefix_cache:
        yield Advice("turn on prefix caching", flags.prefix_cache, "on", None, "", "")


def _judge(model: ServerModel, demand: Demand, candidates: Sequence[Advice], by: By) -> list[_Judged]:
    """One level rules most candidates out: it asks for more than their flag's best value so far would hold."""
    try:
        limit = find_limit(model, demand, by)
    except InputError:
        return [_Judged(advice, None) for advice in candidates]
    if limit.failing is None:
        return [_Judged(advice, None) for advice in candidates]
    least = max(limit.failing, rounded_load(by, _WORTH_A_START * (limit.passing or 0)))
    to_beat: dict[str | None, float] = {}
    judged = []
    for advice in candidates:
        changes = changes_for(model, advice)
        if changes is None:
            judged.append(_Judged(advice, None))
            continue
        changed = model.changed(changes)
        bar = to_beat.get(advice.flag, least)
        try:
            passes = quick_level(changed, demand, setting_at(Setting(), by, bar)).passes
            found = find_limit(changed, demand, by, start=bar) if passes else None
        except InputError:
            found = None
        if found and found.passing:
            to_beat[advice.flag] = max(found.failing or 0, rounded_load(by, _WORTH_A_START * found.passing))
            judged.append(_Judged(advice, found.passing / (limit.passing or limit.failing / 2), found.passing))
        else:
            judged.append(_Judged(advice, 1))
    return judged
