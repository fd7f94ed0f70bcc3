"""The trade-off curve: the whole server's throughput against each user's speed, with a point for each load."""

from collections.abc import Sequence
from dataclasses import dataclass

from phasescope.analysis.compare.differences import difference_in
from phasescope.analysis.figures.catalog import EFFICIENCY, THROUGHPUT, TTFT_P95, USER_SPEED
from phasescope.analysis.figures.labels import load_label
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.levels import workload_of
from phasescope.profile.model import Setting

# Past the knee, a rise in load buys less than this share of the throughput that it asks for.
KNEE_GAIN = 0.25
_TELLING_RISE = 1.2  # a smaller rise in load would gain less throughput than noise does
_MAX_POINTS = 40  # more could not be told apart on a chart


@dataclass(frozen=True)
class CurvePoint:
    label: str  # the number on the dial
    level: int
    output_tok_s: float
    per_user_tok_s: float | None
    ttft_p95_ms: float | None
    slo_met: bool | None  # None also if it was judged by other limits than the newest point
    current: bool = False
    comparable: bool = True  # it has the newest point's workload and server switches; only such points are joined up
    knee: bool = False  # past it, more load buys little throughput
    tokens_per_joule: float | None = None


def curve_of(levels: Sequence[Level]) -> list[CurvePoint]:
    """In order of load. This is the one rule for which levels stand for a run, on a chart and in a headline."""
    indexes = _latest_at_each_setting(levels)
    if not indexes:
        return []
    newest = levels[max(indexes)].setting
    throughputs = {index: THROUGHPUT.read(levels[index]).number or 0 for index in indexes}
    comparable = [index for index in indexes if conditions_of(levels[index].setting) == conditions_of(newest)]
    knee = _knee_of([levels[index] for index in comparable if throughputs[index]])
    points = []
    for index in indexes:
        level = levels[index]
        judged_alike = level.setting.slo == newest.slo
        point = CurvePoint(
            label=load_label(level.setting),
            level=index,
            output_tok_s=throughputs[index],
            per_user_tok_s=USER_SPEED.read(level).number,
            ttft_p95_ms=TTFT_P95.read(level).number,
            slo_met=level.slo.met if level.slo and judged_alike else None,
            current=index == len(levels) - 1,
            comparable=index in comparable,
            knee=level is knee,
            tokens_per_joule=EFFICIENCY.read(level).number,
        )
        points.append(point)
    return points


def _knee_of(levels: Sequence[Level]) -> Level | None:
    """Of levels by rising load, the first beyond which no load buys much more, even with the noise in its favour."""
    for index, level in enumerate(levels):
        load = level.setting.load
        buys_little = [
            _most_gain(level, higher) < KNEE_GAIN * min(1, higher.setting.load / load - 1)
            for higher in levels[index + 1 :]
            if higher.setting.load >= _TELLING_RISE * load
        ]
        if buys_little and all(buys_little):
            return level
    return None


def _most_gain(level: Level, higher: Level) -> float:
    difference = difference_in(THROUGHPUT, level, higher)
    assert difference
    return difference.interval[1] if difference.interval else difference.change


def _latest_at_each_setting(levels: Sequence[Level]) -> list[int]:
    """A level that was too short to measure throughput neither counts nor hides an earlier one."""
    latest: dict[str, int] = {}
    for index in reversed(range(len(levels))):
        throughput = THROUGHPUT.read(levels[index])
        if throughput.number is not None and not throughput.thin and len(latest) < _MAX_POINTS:
            latest.setdefault(levels[index].label, index)
    return sorted(latest.values(), key=lambda index: levels[index].setting.load)


def conditions_of(setting: Setting) -> object:
    return setting.open_loop, workload_of(setting), setting.simulator
