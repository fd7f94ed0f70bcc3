"""The page of one run."""

from collections.abc import Iterator, Sequence

from phasescope.analysis.figures.summary import Level, Summary
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.analysis.sentences import config_text, preemptions_text
from phasescope.display import clock, counted, dotted, percent, plain
from phasescope.report import wording
from phasescope.report.against import against_table, against_text
from phasescope.report.charts import BY_ENERGY, BY_SPEED, Curve
from phasescope.report.columns import Table
from phasescope.report.figure_tables import classes_table, levels_table, turns_table, uncertainty_table
from phasescope.report.page.distributions import workload_figures
from phasescope.report.page.fleet import fleet_section
from phasescope.report.page.headline import Headline, headline_of, tiles
from phasescope.report.page.levels import level_cards, server_time, wait_split
from phasescope.report.page.markup import (
    Content,
    Html,
    cards,
    document,
    html_table,
    masthead,
    notice,
    section,
    simulated_notice,
    tag,
)
from phasescope.report.page.timelines import pressure_figures, throughput_figure
from phasescope.report.page.tradeoff import trade_off_figure
from phasescope.report.signals import signal_tables
from phasescope.report.splits import splits_table

_LOWEST_PRIORITY = 7  # with more columns, a table would be wider than the page


def run_page(summary: Summary, snapshot: Snapshot) -> str:
    headline = headline_of(summary)
    order = summary.reading_order()
    levels = [summary.levels[index] for index in order]
    curves = [Curve(plain(summary.label), "whole", snapshot.curve)]
    overview = [trade_off_figure(curves, kind) for kind in (BY_SPEED, BY_ENERGY)]
    over_time = []
    if summary.series and not summary.prediction:  # another tool's file may not say when things happened
        overview.append(throughput_figure(snapshot))
        over_time = list(pressure_figures(snapshot))
    uncertainty = uncertainty_table(levels)
    against = summary.prediction and summary.prediction.against
    splits = summary.splits
    has_token_times = bool(summary.series and summary.tokens.output)
    workload = "What the model was given" if summary.prediction else "What was really sent and received"
    return document(
        _title(summary),
        _header(summary, headline),
        section("Against a measurement", against_text(against), _table(against_table(against))) if against else None,
        section("The best split", splits.message, _table(splits_table(splits))) if splits else None,
        section("Errors and warnings", "", _faults(summary)),
        section(
            "Throughput against speed",
            "More load usually raises the server's throughput, while each user's stream gets slower.",
            cards(overview) if summary.tokens.output != 0 else None,
        ),
        fleet_section(levels, snapshot.replica_changes),
        section("The figures", _figures_gloss(summary), _table(levels_table(levels))),
        section("How far they may be off", "", _table(uncertainty) if uncertainty else None),
        section(
            "Where the server's time goes",
            "Each bar is the whole of one level's time. While the server processes a prompt, its streams wait.",
            server_time(levels) if has_token_times else None,
        ),
        [section(title, "", _table(table)) for title, table in signal_tables(levels)],
        section(
            "Where the wait goes",
            "Each bar is one level's mean wait for a first token, split into its parts. All share one scale.",
            wait_split(levels),
        ),
        section(
            "Level by level",
            "Each histogram is drawn over that of the level above it. A rare value is drawn tall enough to see. "
            "Treat advice as an experiment: change the server, send this load again and compare.",
            level_cards(summary.levels, snapshot, order, headline),
        ),
        section("Over time", "The load on the server, second by second.", cards(over_time)),
        section(
            "The workload",
            f"{workload}. {wording.cache_text(summary, summary.target.server)}",
            _workload(summary, snapshot, levels),
        ),
        method=_method(summary, snapshot),
    )


def _kind(summary: Summary) -> str:
    return "prediction" if summary.prediction else "load test"


def _title(summary: Summary) -> str:
    marks = [wording.PREDICTED] * summary.target.predicted + [wording.SIMULATED] * summary.target.simulated
    return " · ".join([*marks, f"{plain(summary.label or summary.target.model)} {_kind(summary)}", "phasescope"])


def _header(summary: Summary, headline: Headline) -> Iterator[Html]:
    yield masthead(_kind(summary), wording.date_text(summary.started_at))
    if summary.prediction:
        meaning = f"{wording.PREDICTED_MEANING.capitalize()}. {summary.prediction.basis}"
        yield notice("caution", wording.PREDICTED, meaning)
        yield from (notice("bad", "In doubt", doubt) for doubt in summary.prediction.doubts)
    if summary.target.simulated:
        yield simulated_notice()
    if summary.source:
        yield notice("whole", "Another tool's result", wording.source_text(summary))
    yield tag("h1", headline.title)
    yield tag("p.lede", headline.story)
    yield tag("p.setup", dotted([plain(summary.label), wording.target_text(summary), *wording.setup_phrases(summary)]))
    settings = config_text(summary.target.config)
    if settings:
        yield tag("p.setup", f"Server settings: {settings}")
    if headline.level is not None:
        yield tiles(summary.levels[headline.level])
    if summary.search and not summary.prediction:
        yield notice("whole", "Search", wording.search_text(summary.search))
    if summary.capacity and summary.capacity.message:
        yield notice("whole", "Capacity", summary.capacity.message)
    if headline.explained is not None:
        yield _verdict_notice(summary.levels[headline.explained])


def _verdict_notice(level: Level) -> Html:
    diagnosis = level.diagnosis
    text = plain(diagnosis.answer)
    if level.preemptions:
        text += f" The server made {preemptions_text(level.preemptions)}."
    more = tag("small", "The evidence and what to try are below, under Level by level.")
    return notice("bad" if diagnosis.limit else "whole", f"At {plain(level.label)}", text, more)


def _figures_gloss(summary: Summary) -> str:
    sentences = []
    if summary.requests.sent is not None and not summary.prediction:
        sentences.append(f"{wording.requests_text(summary)}.")
    settling = "" if summary.source else ", without its settling time"
    sentences.append(f"Each row is one level of load{settling}.")
    if summary.slo:
        sentences.append(f"The SLO is {wording.run_slo_text(summary)}.")
    return " ".join([*sentences, wording.bundling_text(summary)])


def _table(table: Table) -> Html:
    return html_table(table.up_to(_LOWEST_PRIORITY))


def _faults(summary: Summary) -> Iterator[Content]:
    for error in summary.errors:
        when = " to ".join(dict.fromkeys((clock(error.first_s), clock(error.last_s))))
        message = tag("samp", plain(error.message, wording.MESSAGE_LIMIT))
        yield notice("bad", f"{error.count:,} × {plain(error.kind)}", message, tag("small", f"At {when}. {error.hint}"))
    for warning in wording.later_warnings(summary):
        yield notice("caution", plain(warning.kind), plain(warning.message, wording.MESSAGE_LIMIT))


def _workload(summary: Summary, snapshot: Snapshot, levels: Sequence[Level]) -> Iterator[Content]:
    yield cards(workload_figures(snapshot.workload))
    if len(summary.classes) > 1:
        yield tag("h3", "By class"), _table(classes_table(summary))
    if len(summary.classes) > 1 and len(levels) > 1:
        for name in summary.classes:
            yield tag("h3", f"{plain(name)}, by level"), _table(levels_table(levels, name))
    if summary.turns:
        yield tag("h3", "By turn of a conversation"), _table(turns_table(summary.turns))


def _method(summary: Summary, snapshot: Snapshot) -> str:
    if summary.prediction:
        return f"{wording.PREDICTED} by phasescope {plain(summary.version)}. {summary.prediction.basis}"
    if summary.source:
        return f"From {wording.source_name(summary.source)}, read by phasescope {plain(summary.version)}."
    client = summary.client
    facts = [
        f"Measured by phasescope {plain(summary.version)}".strip(),
        counted(client.workers, "worker"),
        f"{client.clock} clock",
        f"{counted(client.blurred_gaps, 'gap')} left out",
    ]
    if client.cpu is not None:
        facts.append(f"{percent(client.cpu)} of a core")
    if summary.seed is not None:
        facts.append(f"seed {summary.seed}")
    return " ".join([" · ".join(facts) + ".", *map(plain, snapshot.info.notes)])
