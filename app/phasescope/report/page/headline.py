"""The opening of a run's page: what it came to, in words and in a few big figures."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from phasescope.analysis.figures.catalog import MARK_MEANINGS, THIN, THROUGHPUT, TTFT_P50, USER_SPEED, Figure, Value
from phasescope.analysis.figures.slo import headline_figures, misses_text
from phasescope.analysis.figures.summary import Level, Summary
from phasescope.analysis.live.curve import CurvePoint, curve_of
from phasescope.display import counted, milliseconds, number, percent, percent_against, plain, target_percent
from phasescope.report import wording
from phasescope.report.page.markup import Html, tag, tile


class Headline(NamedTuple):
    title: str
    story: str
    level: int | None  # the one that the title is about
    explained: int | None = None  # the slow level whose verdict opens the page


class _Claim(NamedTuple):
    title: str
    level: int
    beyond: int | None = None  # a heavier level to describe beside it


def headline_of(summary: Summary) -> Headline:
    levels = summary.levels
    requests = summary.requests
    if requests.all_failed:
        return Headline("No request succeeded", f"{wording.requests_text(summary)}. The errors are below.", None)
    if not levels or summary.tokens.output == 0:
        return Headline("Nothing was measured", "The run ended before any answer arrived.", None)
    curve = [point for point in curve_of(levels) if point.comparable]
    if not curve and summary.source:
        title = f"{counted(len(levels), 'level')} from {wording.source_name(summary.source)}"
        return Headline(title, "The file gives no output throughput, so there is no trade-off curve.", None)
    if not curve:
        return Headline("The run was too short to measure", "No level lasted long enough to give a throughput.", None)

    noun = "fleet" if any(level.fleet for level in levels) else "server"
    server = f"The simulated {noun}" if summary.target.simulated else f"The {noun}"
    if summary.target.predicted:
        server = "Predicted: the model of the server"
    claim = _against_slo(summary, curve, server) or _by_throughput(levels, curve, server)
    named = [index for index in (claim.level, claim.beyond) if index is not None]
    sentences = [_experience(levels[index]) for index in named]
    missed = sum(1 for level in levels if level.slo and level.slo.met is False)
    if missed and len(levels) > 2:
        sentences.append(f"The SLO was missed in {missed} of {counted(len(levels), 'level')}.")
    if requests.failed:
        failed_share = requests.failed / max(requests.sent or 0, requests.failed)
        sentences.append(f"{percent(failed_share)} of all requests failed.")
    if any(warning.kind == "client_lag" for warning in summary.warnings):
        sentences.append("The machine that sent the load could not keep up, so the server may be faster than this.")
    explained = next((index for index in reversed(named) if levels[index].diagnosis.slow), None)
    return Headline(claim.title, " ".join(sentences), claim.level, explained)


def _against_slo(summary: Summary, curve: Sequence[CurvePoint], server: str) -> _Claim | None:
    levels = summary.levels
    met = {point.level: point.slo_met for point in curve if point.slo_met is not None}
    if summary.search:  # it may fail a level that met the SLO, as when a backlog grows
        best = summary.search.best
        met = {index: best is not None and levels[index].setting.load <= best for index in met}
    if not met:
        return None
    passing = list(takewhile(met.get, met))
    if len(passing) < len(met):
        failing = list(met)[len(passing)]
        if not passing:
            return _Claim(f"{server} missed its SLO at {plain(levels[failing].label)}", failing)
        title = f"{server} met its SLO at {plain(levels[passing[-1]].label)}, and missed it at "
        return _Claim(title + plain(levels[failing].label), passing[-1], failing)
    heaviest = passing[-1]
    note = ", the heaviest load tried" if len(met) == len(levels) > 1 else ""
    return _Claim(f"{server} met its SLO at {plain(levels[heaviest].label)}{note}", heaviest)


def _by_throughput(levels: Sequence[Level], curve: Sequence[CurvePoint], server: str) -> _Claim:
    heaviest = curve[-1].level
    for point in curve:
        if point.knee:
            title = f"{server} gains little from more than {plain(levels[point.level].label)}"
            return _Claim(title, point.level, heaviest)
    best = max(curve, key=lambda point: point.output_tok_s).level
    title = f"{server} produced {_rate_in_words(THROUGHPUT.read(levels[best]))} at {plain(levels[best].label)}"
    return _Claim(title, best, None if best == heaviest else heaviest)


def _rate_in_words(rate: Value) -> str:
    return f"{'about ' * rate.estimated}{number(rate.number)} tokens a second"


def _experience(level: Level) -> str:
    wait = TTFT_P50.read(level)
    if level.ttft_ms is None and not level.tokens.output and level.requests.sent is not None:
        return f"At {plain(level.label)}, no answer began."
    if wait.number is None:
        return ""
    text = f"At {plain(level.label)}, the median answer began after {'at least ' * wait.lower_bound}"
    text += milliseconds(wait.number)
    speed = USER_SPEED.read(level)
    if speed.number:
        text += f" and streamed at {_rate_in_words(speed)}"
    return f"{text}."


def tiles(level: Level) -> Html:
    drawn = [_figure_tile(figure, level) for figure in headline_figures(level)]
    slo = level.slo
    if slo and slo.met is not None:
        note = f"{target_percent(slo.target)} needed. {misses_text(slo, level.classes.values())}"
        share = percent_against(slo.attainment, slo.target)
        drawn.append(tile("good" if slo.met else "bad", "Within the SLO", share, note))
    elif level.requests.sent is not None:
        failed = level.requests.failed
        drawn.append(tile("bad" if failed else "good", "Requests ok", f"{level.requests.ok:,}", f"{failed:,} failed"))
    return tag("div", tag("p.overline", f"At {plain(level.label)}"), tag("div.tiles", drawn))


def _figure_tile(figure: Figure, level: Level) -> Html:
    value = figure.read(level)
    return tile(figure.phase, figure.label, figure.text(value), MARK_MEANINGS[THIN] if value.thin else figure.meaning)
