"""The page of a tuning experiment."""

from collections.abc import Iterator

from phasescope.analysis.figures.capacity import Capacity, load_text
from phasescope.analysis.sentences import advice_words
from phasescope.display import capitalized, number, plain
from phasescope.report import tune, wording
from phasescope.report.charts import Curve
from phasescope.report.columns import Cell, Column, Table, without_empty, words_column
from phasescope.report.page.markup import (
    Html,
    document,
    html_table,
    masthead,
    notice,
    section,
    simulated_notice,
    tag,
    tile,
)
from phasescope.report.page.plot import RUN_INKS, bar_chart, bar_part
from phasescope.report.page.tradeoff import trade_off_section
from phasescope.tune.outcome import Outcome, SetupResult, values_text

_METHOD = (
    "Each start of the server was warmed up, and then searched for the highest load that met the SLO. The best set-up, "
    "the runner-up and the starting point then ran in alternation, so that the machine's drift could not pick the "
    "winner. A set-up's capacity is the median of its searches in the finals (the lower of two), or else its one first "
    "search. Its range reaches up to the first load that missed, and holds the 95% confidence interval of three or "
    "more searches."
)


def tuning_page(outcome: Outcome) -> str:
    inks = {setup.name: f"run{index % RUN_INKS}" for index, setup in enumerate(outcome.setups)}
    drawn = sorted((each for each in outcome.setups if each.capacity), key=_load, reverse=True)[:RUN_INKS]
    curves = [Curve(_label(each), inks[each.name], each.trials[0].curve) for each in outcome.setups if each in drawn]
    return document(
        " · ".join([*[wording.SIMULATED] * outcome.simulated, f"{plain(outcome.model)} tuning".strip(), "phasescope"]),
        _header(outcome),
        section(
            "The set-ups",
            f"Capacity is the highest load that met the SLO: {outcome.slo}.",
            _bars(outcome, inks),
            html_table(tune.setups_table(outcome)),
        ),
        section("Set-ups that failed", "", map(_failure, outcome.setups)),
        trade_off_section(curves),
        section("Every start", "Each is a recording, which `phasescope report` opens.", _trials_table(outcome)),
        method=f"Measured by phasescope {plain(outcome.version)}. {_METHOD}",
    )


def _load(setup: SetupResult) -> float:
    return (setup.capacity and setup.capacity.best) or 0


def _label(setup: SetupResult) -> str:
    return f"{setup.name} {plain(values_text(setup.values), 70)}"


def _header(outcome: Outcome) -> Iterator[Html]:
    best = outcome.best
    yield masthead("tuning", wording.date_text(outcome.started_at))
    if outcome.simulated:
        yield simulated_notice()
    yield tag("h1", _title(outcome))
    yield tag("p.lede", outcome.message)
    yield tag("p.setup", " · ".join(tune.setup_phrases(outcome)))
    if tune.ending_text(outcome):
        yield notice("caution", "Unfinished", tune.ending_text(outcome))
    if best and best.capacity:
        yield tag("p.overline", f"The command of {best.name}")
        yield tag("pre.card", best.command)
        yield tag("div.tiles", _tiles(outcome, best, best.capacity))
        yield notice("whole", "Capacity", best.capacity.message)
    limited = tune.explained(outcome)
    if limited:
        words = map(advice_words, limited.trials[0].advice)
        advice = [f"{each.action} ({each.effect})." if each.effect else f"{each.action}." for each in words]
        further = tag("small", f"What else might help: {' '.join(advice)}") if advice else None
        yield notice("whole", "Limit", tune.limit_text(outcome, limited), further)


def _title(outcome: Outcome) -> str:
    best = outcome.best
    if best is None:
        return outcome.message.rstrip(".")
    server = "The simulated server" if outcome.simulated else "The server"
    title = f"{server} holds {'at least ' * (best.misses_at is None)}{load_text(outcome.by, _load(best))}"
    start = next(setup for setup in outcome.setups if setup.standing != "failed")
    if start.standing == "beaten" and _load(start):
        return f"{title} after tuning, up from {_load(start):g}"
    if outcome.tie:
        return f"{title}, and the best set-ups are tied"
    return f"{title} within its SLO"


def _tiles(outcome: Outcome, best: SetupResult, capacity: Capacity) -> Iterator[Html]:
    amount = f"{tune.capacity_text(best)} {tune.unit_of(outcome)}"
    yield tile("good", "Capacity", amount, f"range {tune.range_text(best)}")
    yield tile("whole", "Throughput", f"{number(capacity.output_tok_s)} tok/s", "of output, at that load")
    limit, _, cause = best.limit.rpartition(": ")
    if limit:
        yield tile("prefill" if limit == "TTFT" else "decode", "Limited by", limit, cause)
    if capacity.replicas and capacity.wanted:
        yield tile("whole", "Replicas", f"{capacity.replicas:,}", f"for {load_text(capacity.by, capacity.wanted)}")
    if capacity.price:
        yield tile("whole", "Cost", number(capacity.cost_per_million_output_tokens), "of a million output tokens")


def _bars(outcome: Outcome, inks: dict[str, str]) -> Html | None:
    measured = [setup for setup in outcome.setups if setup.capacity]
    if not measured:
        return None
    longest = max(map(_load, measured))
    rows = []
    for setup in measured:
        bar = bar_part(inks[setup.name], _load(setup) / longest)
        rows.append((_label(setup), bar, f"{tune.capacity_text(setup)} {tune.unit_of(outcome)}"))
    return bar_chart(rows)


def _failure(setup: SetupResult) -> Html | None:
    if not setup.error:
        return None
    first, _, log = setup.error.partition("\n")
    return notice("bad", _label(setup), first, tag("pre", log), tag("small", tune.log_text(setup)))


def _trials_table(outcome: Outcome) -> Html:
    pairs = sorted(
        ((setup, trial) for setup in outcome.setups for trial in setup.trials), key=lambda pair: pair[1].round
    )
    reasons = []
    for setup, trial in pairs:
        expected = f" (predicted: {setup.predicted:g})" if setup.predicted else ""
        reasons.append(
            f"Finals, round {trial.round}" if trial.round else capitalized(setup.reason or "first look") + expected
        )
    columns = [
        words_column("set-up", [setup.name for setup, _ in pairs]),
        words_column("why", reasons),
        Column("", tune.unit_of(outcome), [Cell(f"{trial.load:g}") if trial.load else Cell() for _, trial in pairs]),
        Column("", "took", [Cell(wording.elapsed_text(trial.seconds)) for _, trial in pairs]),
        words_column("recording", [plain(trial.recording or "") for _, trial in pairs]),
    ]
    return html_table(Table(without_empty(columns)))
