"""What the model expects a piece of advice to do."""

from dataclasses import dataclass

from phasescope.analysis.diagnosis.flags import flags_of
from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.catalog import ITL_P99, THROUGHPUT, TPOT_P50, TTFT_P50, TTFT_P95, USER_SPEED, Figure
from phasescope.analysis.figures.summary import Level
from phasescope.display import milliseconds
from phasescope.errors import InputError
from phasescope.prediction.predict import quick_level
from phasescope.prediction.server_model import Limits, ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting
from phasescope.simulator.hardware import Hardware

_NOTICEABLE = 0.05  # a smaller change is lost in the noise between two runs
_AIMS = {TTFT_P50.key: TTFT_P95, TPOT_P50.key: TPOT_P50, ITL_P99.key: ITL_P99}  # a queue shows best in the tail


@dataclass(frozen=True)
class Effect:
    changes: Limits
    before: Level
    after: Level
    helps: bool
    text: str  # such as "TTFT p95 about 4.10 s → 900 ms, each user 12% slower"


def changes_for(model: ServerModel, advice: Advice) -> Limits | None:
    """None for advice that the model has no setting for, such as more GPUs."""
    flags = flags_of(model.observations.identity.server)
    limits = model.engine.limits
    cache_bytes = model.observations.config.cache_bytes
    flag = advice.flag
    value = int(advice.value or 0)
    if flag is None:
        return None
    if flag == flags.batch_limit and value:
        return Limits(batch_limit=value)
    if flag == flags.chunk_tokens and value:
        return Limits(chunk_tokens=value)
    if flag == flags.chunking and model.observations.identity.server == "simulator":
        return Limits(chunk_tokens=Hardware().chunk_tokens)
    if flag in (flags.prefix_cache, flags.no_prefix_cache):
        return Limits(prefix_cache=True)
    if flag == flags.cache_tokens and value:
        return Limits(cache_tokens=value)
    if flag == flags.cache_bytes and value and cache_bytes and limits.cache_tokens:
        return Limits(cache_tokens=limits.cache_tokens * value // cache_bytes)
    if flag == flags.replicas:
        return Limits(replicas=2 * (limits.replicas or 1))
    return None


def effect_of(
    model: ServerModel, demand: Demand, setting: Setting, advice: Advice, before: Level | None = None
) -> Effect | None:
    """None if the model cannot tell. `before` saves predicting the level as it is, for several pieces of advice."""
    changes = changes_for(model, advice)
    if changes is None:
        return None
    try:
        before = before or quick_level(model, demand, setting).level
        after = quick_level(model.changed(changes), demand, setting).level
    except InputError:
        return None
    aim = _AIMS.get(advice.improves, TTFT_P95)
    change = _change(aim, before, after)
    if change is None:
        return None
    gained = (after.slo.attainment or 0) - (before.slo.attainment or 0) if before.slo and after.slo else 0
    parts = [f"{aim.title} about {milliseconds(aim.read(before).number)} → {milliseconds(aim.read(after).number)}"]
    if changes.replicas:
        parts[0] += f" with {changes.replicas} replicas"
    parts += _side_effects(aim, before, after)
    return Effect(changes, before, after, change < -_NOTICEABLE or gained > _NOTICEABLE, ", ".join(parts))


def _change(figure: Figure, before: Level, after: Level) -> float | None:
    old = figure.read(before).number
    new = figure.read(after).number
    if not old or not new:
        return None
    return new / old - 1


def _side_effects(aim: Figure, before: Level, after: Level) -> list[str]:
    """What it costs."""
    found = []
    speed = _change(USER_SPEED, before, after) or 0
    if aim is not TPOT_P50 and speed < -_NOTICEABLE:
        found.append(f"each user {-speed:.0%} slower")
    if aim is not TTFT_P95 and (_change(TTFT_P95, before, after) or 0) > _NOTICEABLE:
        waits = (milliseconds(TTFT_P95.read(level).number) for level in (before, after))
        found.append(f"{TTFT_P95.title} {' → '.join(waits)}")
    throughput = _change(THROUGHPUT, before, after) or 0
    if throughput < -_NOTICEABLE:
        found.append(f"throughput {-throughput:.0%} lower")
    return found
