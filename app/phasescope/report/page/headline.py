"""What a run came to, in words that need no glossary."""

from dataclasses import dataclass

from phasescope.analysis.figures.derived import all_failed
from phasescope.analysis.figures.summary import Level, Summary
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import counted, milliseconds, number, percent, plain
from phasescope.report import wording


@dataclass(frozen=True)
class Headline:
    title: str
    story: str
    level: int | None  # the one that the title is about


def headline_of(summary: Summary, snapshot: Snapshot) -> Headline:
    levels, requests = summary.levels, summary.requests
    if all_failed(requests):
        return Headline("No request succeeded", f"{wording.requests_text(summary)}. The errors are below.", None)
    if not levels or not summary.tokens.output:
        return Headline("Nothing was measured", "The run ended before any answer arrived.", None)
    server = "The simulated server" if summary.target.simulated else "The server"
    title, index, beyond = _against_target(summary, server) or _by_throughput(summary, snapshot, server)
    sentences = [_experience(snapshot, each) for each in (index, beyond) if each is not None]
    missed = sum(1 for level in levels if level.slo and level.slo.met is False)
    if missed and len(levels) > 2:
        sentences.append(f"The target was missed in {missed} of {counted(len(levels), 'level')}.")
    if requests.failed:
        sentences.append(f"{percent(requests.failed / max(requests.sent, requests.failed))} of all requests failed.")
    if any(warning.kind == "client_lag" for warning in summary.warnings):
        sentences.append("The machine that sent the load could not keep up, so the server may be faster than this.")
    return Headline(title, " ".join(sentences), index)


def _by_load(levels: list[Level]) -> list[int]:
    """The latest level at each load, among those that differ from the last one in nothing else."""

    def conditions(level: Level) -> object:
        return level.setting.open_loop, level.setting.slo, level.label.removeprefix(level.setting.label())

    latest = {level.label: index for index, level in enumerate(levels) if conditions(level) == conditions(levels[-1])}
    return sorted(latest.values(), key=lambda index: levels[index].setting.load)


def _against_target(summary: Summary, server: str) -> tuple[str, int, int | None] | None:
    levels, search = summary.levels, summary.search
    met = {index: slo.met for index in _by_load(levels) if (slo := levels[index].slo) and slo.met is not None}
    if search:  # it may fail a level that met the SLO, as when a backlog grows
        met = {index: search.best is not None and levels[index].setting.load <= search.best for index in met}
    if not met:
        return None
    order = list(met)
    failing = next((index for index in order if not met[index]), None)
    if failing is None:
        heaviest = ", the heaviest load tried" if len(order) == len(levels) > 1 else ""
        return f"{server} met its service target at {plain(levels[order[-1]].label)}{heaviest}", order[-1], None
    if failing == order[0]:
        return f"{server} missed its service target at {plain(levels[failing].label)}", failing, None
    passing = order[order.index(failing) - 1]
    loads = plain(levels[passing].label), plain(levels[failing].label)
    return f"{server} met its service target at {loads[0]}, and missed it at {loads[1]}", passing, failing


def _by_throughput(summary: Summary, snapshot: Snapshot, server: str) -> tuple[str, int, int | None]:
    levels = summary.levels
    heaviest = _by_load(levels)[-1]
    if knee := next((point for point in snapshot.curve if point.knee), None):
        return f"{server} gains little from more than {plain(levels[knee.level].label)}", knee.level, heaviest
    best = max(range(len(levels)), key=lambda index: levels[index].throughput.output_tok_s or 0)
    about = "about " * (levels[best].tokens.counted_by == "estimate")
    rate = f"{about}{number(levels[best].throughput.output_tok_s)} tokens a second"
    return f"{server} produced {rate} at {plain(levels[best].label)}", best, None if best == heaviest else heaviest


def _experience(snapshot: Snapshot, index: int) -> str:
    panels = snapshot.level_panels[index]
    at, speed = f"At {plain(panels.label)},", panels.figures.throughput.per_user_tok_s
    if panels.ttft_ms is None or panels.figures.ttft_ms is None:
        return f"{at} no answer began."
    wait = "at least " * ("p50" in panels.at_least) + milliseconds(panels.ttft_ms.p50)
    flow = f" and flowed at {number(speed)} tokens a second" if speed else ""
    return f"{at} a typical answer began after {wait}{flow}."
