"""The trade-off curve: the whole server's throughput against each user's."""

from collections.abc import Sequence

from phasescope.analysis.figures.labels import load_label
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.levels import workload_of
from phasescope.analysis.live.snapshot import CurvePoint, Panels
from phasescope.profile.model import Setting

# Past the knee, a rise in load buys less than this share of the throughput that it asks for.
KNEE_GAIN = 0.25
_MAX_POINTS = 40
_SHORTEST_S = 2  # a shorter level catches a few steps of the server, and its throughput is luck


def curve_of(levels: Sequence[Level], panels: Sequence[Panels], current: int | None) -> list[CurvePoint]:
    if not levels:
        return []
    latest: dict[str, int] = {}
    for index in reversed(range(len(levels))):
        long_enough = levels[index].duration_s >= _SHORTEST_S or levels[index].requests.ok >= (
            levels[index].concurrency or 1
        )
        if panels[index].figures.throughput.output_tok_s and long_enough and len(latest) < _MAX_POINTS:
            latest.setdefault(levels[index].label, index)
    indexes = sorted(latest.values(), key=lambda index: levels[index].setting.load)
    comparable = [index for index in indexes if _conditions(levels[index].setting) == _conditions(levels[-1].setting)]
    loads = [(levels[index].setting.load, panels[index].figures.throughput.output_tok_s or 0) for index in comparable]
    knee = knee_of(loads)
    points = []
    for index in indexes:
        figures, ttft_ms = panels[index].figures, panels[index].ttft_ms
        judged_alike = levels[index].setting.slo == levels[-1].setting.slo
        points.append(
            CurvePoint(
                label=load_label(levels[index].setting),
                level=index,
                output_tok_s=figures.throughput.output_tok_s or 0,
                per_user_tok_s=figures.throughput.per_user_tok_s,
                ttft_p95_ms=ttft_ms.p95 if ttft_ms else None,
                slo_met=figures.slo.met if figures.slo and judged_alike else None,
                current=index == current,
                comparable=index in comparable,
                knee=knee is not None and index == comparable[knee],
            )
        )
    return points


def knee_of(points: Sequence[tuple[float, float]]) -> int | None:
    """Of (load, throughput) by rising load, the first point beyond which no load buys much more."""
    for index, (load, throughput) in enumerate(points[:-1]):
        further = [(more, gained) for more, gained in points[index + 1 :] if more >= 1.2 * load]
        if further and all(gained / throughput - 1 < KNEE_GAIN * min(1, more / load - 1) for more, gained in further):
            return index
    return None


def _conditions(setting: Setting) -> object:
    return setting.open_loop, workload_of(setting), setting.simulator
