"""The page of one run."""

from collections.abc import Iterable, Iterator

from phasescope.analysis.figures.summary import Summary
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import DASH, clock, counted, milliseconds, number, percent, plain
from phasescope.report import sheets, wording
from phasescope.report.page.distributions import workload_figures
from phasescope.report.page.headline import headline_of
from phasescope.report.page.levels import level_cards, wait_split
from phasescope.report.page.markup import Content, Html, document, masthead, notice, section, table, tag
from phasescope.report.page.terms import terms
from phasescope.report.page.timelines import pressure_figures, throughput_figure
from phasescope.report.page.tradeoff import Curve, speed_figure

_EXTRA_COLUMNS = 4


def run_page(summary: Summary, snapshot: Snapshot) -> str:
    headline, simulated = headline_of(summary, snapshot), summary.target.simulated
    overview = [speed_figure([Curve("", "whole", snapshot.curve)]), throughput_figure(snapshot)]
    header = tag(
        "header",
        masthead("load test", wording.date_text(summary)),
        notice("caution", wording.SIMULATED, f"{wording.SIMULATED_MEANING.capitalize()}.") if simulated else None,
        tag("h1", headline.title),
        tag("p.lede", headline.story),
        tag("p.setup", " · ".join(filter(None, [wording.target_text(summary), *wording.setup_phrases(summary)]))),
        _tiles(snapshot, headline.level) if headline.level is not None else None,
        notice("whole", "Search", wording.search_text(summary.search)) if summary.search else None,
    )
    return document(
        f"{f'{wording.SIMULATED} · ' * simulated}{plain(summary.target.model)} load test · phasescope",
        header,
        section("Errors and warnings", "", _faults(summary)),
        section(
            "What more load buys, and what it costs",
            "More load usually gets more out of a server, while each user is served more slowly.",
            _cards(overview) if summary.tokens.output else None,
        ),
        section(
            "The figures",
            f"{wording.requests_text(summary)}. Each row is a level: a stretch at one load, less its settling time. "
            + (f"The target (SLO) is {wording.limits_text(summary)}. " if summary.slo else "")
            + wording.bundling_text(summary),
            table(sheets.levels_sheet(summary.levels).narrowed(_EXTRA_COLUMNS)),
        ),
        section(
            "Where the wait goes",
            "Each bar is one level's mean wait for a first token, split into its parts.",
            wait_split(summary.levels),
        ),
        section(
            "Level by level",
            "Each level stands over the one before it. A rare value is drawn tall enough to see. "
            "A remedy is an experiment: change the server, send this load again and compare.",
            level_cards(snapshot, headline.level),
        ),
        section("Over time", "The load on the server, second by second.", _cards(pressure_figures(snapshot))),
        section(
            "The workload",
            f"What was really sent and received. {wording.cache_text(summary)}",
            _workload(summary, snapshot),
        ),
        tag("footer", terms(), tag("p", _method(summary, snapshot))),
    )


def _cards(figures: Iterable[Html | None]) -> Html | None:
    cards = [tag("div.card", each) for each in figures if each]
    return tag(f"div.cards.of{len(cards)}", cards) if cards else None


def _tiles(snapshot: Snapshot, index: int) -> Html:
    level, panels = snapshot.levels[index], snapshot.level_panels[index]

    def tile(ink: str, name: str, value: str, unit: str, note: str) -> Html:
        return tag(f"div.tile.{ink}", tag("span", name), tag("b", value, tag("small", f" {unit}")), tag("span", note))

    def wait(which: str) -> str:
        return "≥" * (which in panels.at_least) + milliseconds(getattr(panels.ttft_ms, which, None))

    about, rates = "~" * (level.tokens.counted_by == "estimate"), level.throughput
    median, _, unit = wait("p50").partition(" ")
    tail = "from few requests" if "ttft_ms.p95" in panels.thin else f"95% within {wait('p95')}"
    pause = milliseconds(level.itl_ms.max) if level.itl_ms else DASH
    tiles = [
        tile(
            "whole",
            "The whole server",
            about + number(rates.output_tok_s),
            "tok/s",
            f"{number(rates.requests_s)} answers a second",
        ),
        tile("prefill", "Answers start in", median, unit, tail),
        tile("decode", "It then flows at", about + number(rates.per_user_tok_s), "tok/s", f"longest pause {pause}"),
    ]
    if (slo := level.slo) and slo.met is not None:
        needed = f"{'meets' if slo.met else 'short of'} the {slo.target * 100:g}% needed"
        tiles.append(tile("good" if slo.met else "bad", "On target", percent(slo.attainment), "", needed))
    else:
        failed = level.requests.failed
        tiles.append(
            tile("bad" if failed else "good", "Answers finished", f"{level.requests.ok:,}", "", f"{failed:,} failed")
        )
    return tag("div", tag("p.overline", f"At {plain(level.label)}"), tag("div.tiles", tiles))


def _faults(summary: Summary) -> Iterator[Content]:
    for error in summary.errors:
        when = " to ".join(dict.fromkeys((clock(error.first_s), clock(error.last_s))))
        message = tag("samp", plain(error.message, wording.MESSAGE_LIMIT))
        yield notice("bad", f"{error.count:,} × {plain(error.kind)}", message, tag("small", f"At {when}. {error.hint}"))
    for warning in summary.warnings:
        yield notice("caution", plain(warning.kind), plain(warning.message, wording.MESSAGE_LIMIT))


def _workload(summary: Summary, snapshot: Snapshot) -> Iterator[Content]:
    yield _cards(workload_figures(snapshot.workload))
    if len(summary.classes) > 1:
        yield tag("h3", "By class"), table(sheets.classes_sheet(summary).narrowed(_EXTRA_COLUMNS))
        for name in summary.classes if len(summary.levels) > 1 else ():
            sheet = sheets.class_levels_sheet(summary.levels, name).narrowed(_EXTRA_COLUMNS)
            yield tag("h3", f"{plain(name)}, by level"), table(sheet)
    if summary.turns:
        yield tag("h3", "By turn of a conversation"), table(sheets.turns_sheet(summary.turns))


def _method(summary: Summary, snapshot: Snapshot) -> str:
    client = summary.client
    facts = [
        f"Measured by phasescope {plain(summary.version)}".strip(),
        counted(client.workers, "worker"),
        f"{client.clock} clock",
        f"{percent(client.cpu)} of a core" if client.cpu is not None else "",
        f"{counted(client.blurred_gaps, 'gap')} left out",
        f"seed {summary.seed}" if summary.seed is not None else "",
    ]
    return " ".join([" · ".join(filter(None, facts)) + ".", *map(plain, snapshot.info.notes)])
