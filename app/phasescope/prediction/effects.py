"""What the model expects a piece of advice to do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.catalog import ITL_P99, THROUGHPUT, TPOT_P50, TTFT_P50, TTFT_P95, USER_SPEED, Figure
from phasescope.analysis.figures.summary import Level, Summary
from phasescope.display import milliseconds
from phasescope.errors import InputError
from phasescope.prediction.caveats import mirrors_its_source
from phasescope.prediction.level_run import Effort
from phasescope.prediction.predict import QUICK_EFFORT, quick_level
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting
from phasescope.servers.config import WORKER_SETTINGS, Change, SchedulerConfig, workers_text
from phasescope.servers.engines import engine_named

_NOTICEABLE = 0.05  # a smaller change is lost in the noise between two runs
_AIMS = {TTFT_P50.key: TTFT_P95, TPOT_P50.key: TPOT_P50, ITL_P99.key: ITL_P99}  # a queue shows best in the tail
_REPORT_EFFORT = Effort(requests=100, tokens=30_000, steps=5_000)  # a reader waits for these
_MOST_LEVELS = 3  # in a report
_MOST_MISFIT = 2  # times the level's own figure. Further off, the model describes another state of the server.
# For advice that shows no value.
_SIZES = {"batch_limit": "a limit of {:,}", "chunk_tokens": "chunks of {:,} tokens"}
_FOLLOWED = (*_SIZES, "cache_tokens", "prefix_cache", "mixed_chunks")


@dataclass(frozen=True)
class Effect:
    helps: bool
    text: str  # such as "TTFT p95 about 4.10 s → 900 ms, each user 12% slower"


def with_effects(summary: Summary, model: ServerModel, demand: Demand) -> Summary:
    """Its advice with the predicted effects, where the model can tell them."""
    return [summary, *adding_effects(summary, model, demand)][-1]


def adding_effects(summary: Summary, model: ServerModel, demand: Demand) -> Iterator[Summary]:
    """The summary after each further effect, the most useful first, so that a caller can stop at any time."""
    if not mirrors_its_source(model):
        return
    for index in _advised_levels(summary)[:_MOST_LEVELS]:
        level = summary.levels[index]
        try:
            before = quick_level(model, demand, level.setting, effort=_REPORT_EFFORT).level
        except InputError:
            continue
        advice = list(level.diagnosis.advice)
        for rank, each in enumerate(advice):
            misfit = 1 + (_change(_aim_of(each), level, before) or 0)
            if not 1 / _MOST_MISFIT < misfit < _MOST_MISFIT:
                continue
            if effect := effect_of(model, demand, level.setting, each, before, _REPORT_EFFORT):
                advice[rank] = replace(each, effect=effect.text if effect.helps else f"no clear gain, {effect.text}")
                levels = list(summary.levels)
                levels[index] = replace(level, diagnosis=replace(level.diagnosis, advice=list(advice)))
                summary = replace(summary, levels=levels)
                yield summary


def _advised_levels(summary: Summary) -> list[int]:
    """By index. First those that a report shows: of each kind of advice the last, or in a search the lightest."""
    levels = summary.levels
    indexes = list(reversed(range(len(levels))))
    if summary.search:
        indexes.sort(key=lambda index: levels[index].setting.load)
    alike: dict[tuple[str, ...], list[int]] = {}
    for index in indexes:
        setting = levels[index].setting
        advice = levels[index].diagnosis.advice
        is_modelled = setting.simulator == levels[-1].setting.simulator and not setting.speed
        if is_modelled and any(each.change for each in advice):
            alike.setdefault(tuple(each.action for each in advice), []).append(index)
    return [first for first, *_ in alike.values()] + [index for _, *rest in alike.values() for index in rest]


def _aim_of(advice: Advice) -> Figure:
    return _AIMS.get(advice.improves, TTFT_P95)


def changed_model(model: ServerModel, changes: Iterable[Change]) -> ServerModel | None:
    """None if the model cannot tell what one of the changes does."""
    for change in changes:
        settings = _for_the_scheduler(model, change)
        if settings is None:
            return None
        model = model.changed(settings)
    return model


def _for_the_scheduler(model: ServerModel, change: Change) -> SchedulerConfig | None:
    observations = model.observations
    cache_tokens = model.deployment.config.cache_tokens
    match change:
        case Change("cache_bytes", value) if cache_tokens and observations.config.cache_bytes:
            return SchedulerConfig(cache_tokens=int(cache_tokens * value / observations.config.cache_bytes))
        case Change("cache_cap", value):
            return SchedulerConfig(cache_tokens=int(value))
        case Change("chunked_prefill"):
            chunk_tokens = engine_named(observations.identity.server).defaults.chunk_tokens
            return SchedulerConfig(chunk_tokens=chunk_tokens) if chunk_tokens else None
        case Change(setting) if setting in WORKER_SETTINGS:
            config = model.deployment.config
            # A flag that counts the engines of one replica says nothing of how large the fleet becomes.
            return SchedulerConfig().changed(change) if config.changed(change).workers > config.workers else None
        case Change(setting) if setting in _FOLLOWED:
            return SchedulerConfig().changed(change)
    return None


def effect_of(
    model: ServerModel,
    demand: Demand,
    setting: Setting,
    advice: Advice,
    before: Level | None = None,
    effort: Effort = QUICK_EFFORT,
) -> Effect | None:
    """None if the model cannot tell. `before` saves predicting the level as it is, for several pieces of advice."""
    change = advice.change
    changed = change and changed_model(model, [change])
    if not (change and changed):
        return None
    try:
        before = before or quick_level(model, demand, setting, effort=effort).level
        after = quick_level(changed, demand, setting, effort=effort).level
    except InputError:
        return None
    aim = _aim_of(advice)
    growth = _change(aim, before, after)
    if growth is None:
        return None
    gained = (after.slo.attainment or 0) - (before.slo.attainment or 0) if before.slo and after.slo else 0
    parts = [f"{aim.title} about {milliseconds(aim.read(before).number)} → {milliseconds(aim.read(after).number)}"]
    if change.setting in WORKER_SETTINGS:
        parts[0] += f" with {workers_text(changed.deployment.config)}"
    elif advice.value is None and change.setting in _SIZES:
        parts[0] += " with " + _SIZES[change.setting].format(change.value)
    parts += _side_effects(aim, before, after)
    return Effect(growth < -_NOTICEABLE or gained > _NOTICEABLE, ", ".join(parts))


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
