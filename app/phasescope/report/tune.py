"""An experiment's outcome as a table and sentences."""

from collections.abc import Sequence

from phasescope.analysis.figures.capacity import Capacity, load_text
from phasescope.analysis.figures.catalog import AT_LEAST, ESSENTIAL
from phasescope.display import DASH, counted, number, plain, whole
from phasescope.report import wording
from phasescope.report.columns import Cell, Column, Table, Tone, without_empty, words_column
from phasescope.report.terminal import MIN_WIDTH, as_text, grid, paragraph, phrases
from phasescope.tune.outcome import Outcome, SetupResult, Standing, values_text

STANDINGS: dict[Standing, tuple[str, Tone]] = {
    "best": ("best", "good"),
    "tied": ("tied", "good"),
    "beaten": ("beaten", ""),
    "behind": ("behind", ""),
    "dropped": ("dropped", "dim"),
    "failed": ("failed", "bad"),
    "untried": ("not tried", "dim"),
}

_ENDINGS = {
    "budget": "The budget ended before the experiment did. The same command with a larger --budget goes on from here.",
    "interrupted": "The experiment was interrupted. The same command resumes it.",
}


def tuning_text(outcome: Outcome, width: int, ascii_only: bool = False) -> str:
    width = max(width, MIN_WIDTH)
    heading = phrases(["phasescope tune", *setup_phrases(outcome)], width)
    if outcome.simulated:
        heading += paragraph(f"{wording.SIMULATED}: {wording.SIMULATED_MEANING}", width)
    blocks = [heading + paragraph(outcome.slo, width, "SLO: "), grid(setups_table(outcome), width)]
    for setup in outcome.setups:
        if setup.error:
            first, *log = setup.error.splitlines()
            blocks.append([*paragraph(first, width, f"{setup.name} failed: "), *(f"  | {line}" for line in log)])
            blocks[-1] += paragraph(log_text(setup), width, "  ")
    result = paragraph(f"{outcome.message} {ending_text(outcome)}", width, "Result    ")
    limited = explained(outcome)
    if limited:
        result += paragraph(limit_text(outcome, limited), width, "Limit     ")
    if outcome.best and outcome.best.capacity:
        result += paragraph(outcome.best.capacity.message, width, "Capacity  ")
    blocks.append(result)
    if outcome.best:
        blocks.append([plain(outcome.best.command, 100_000)])  # on one line, so that it can be pasted
    return as_text(blocks, ascii_only)


def setup_phrases(outcome: Outcome) -> list[str]:
    workload = f"profile {plain(outcome.workload, 60)}" if outcome.workload else ""
    effort = f"{counted(outcome.starts, 'start')} in {wording.elapsed_text(outcome.elapsed_s)}"
    think_time = wording.think_time_phrase(outcome.think_time)
    return [part for part in (plain(outcome.model, 200), workload, think_time, effort) if part]


def ending_text(outcome: Outcome) -> str:
    return _ENDINGS.get(outcome.ending, "")


def log_text(setup: SetupResult) -> str:
    log = next((trial.log for trial in setup.trials if trial.log), None)
    return f"More of its log is in {plain(log)}." if log else ""


def explained(outcome: Outcome) -> SetupResult | None:
    """The set-up whose limit is of most interest."""
    return next((setup for setup in (outcome.best, *reversed(outcome.setups)) if setup and setup.verdict), None)


def limit_text(outcome: Outcome, setup: SetupResult) -> str:
    return f"{setup.name} at {load_text(outcome.by, setup.misses_at or 0)}: {plain(setup.verdict)}"


def capacity_text(setup: SetupResult) -> str:
    """Without its unit."""
    if setup.capacity:
        return f"{AT_LEAST * (setup.misses_at is None)}{setup.capacity.best:,g}"
    return DASH if setup.misses_at is None else f"<{setup.misses_at:,g}"


def range_text(setup: SetupResult) -> str:
    low, high = (setup.capacity and setup.capacity.range) or (0, None)
    return DASH if high is None else f"{low:,g}–{high:,g}"


def unit_of(outcome: Outcome) -> str:
    return "req/s" if outcome.by == "rate" else "users"


def setups_table(outcome: Outcome) -> Table:
    setups = outcome.setups
    capacities = [setup.capacity or Capacity(by=outcome.by, best=None) for setup in setups]

    def column(group: str, title: str, texts: Sequence[str], priority: int) -> Column:
        return Column(group, title, [Cell(text) for text in texts], priority)

    standings = [Cell(STANDINGS[setup.standing][0], tone=STANDINGS[setup.standing][1]) for setup in setups]
    columns = [
        words_column("set-up", [f"{setup.name}  {values_text(setup.values)}" for setup in setups]),
        Column("", "result", standings, words=True),
        column("capacity", unit_of(outcome), [capacity_text(setup) for setup in setups], 0),
        column("capacity", "range", [range_text(setup) for setup in setups], 1),
        column("output", "tok/s", [number(each.output_tok_s) for each in capacities], ESSENTIAL + 2),
        column("", "replicas", [whole(each.replicas) for each in capacities], 2),
        column("cost of 1M", "output", [number(each.cost_per_million_output_tokens) for each in capacities], 3),
        column("", "starts", [str(len(setup.trials)) for setup in setups], ESSENTIAL + 3),
        Column("", "limited by", [Cell(plain(setup.limit) or DASH) for setup in setups], 2, words=True),
    ]
    notes = [(AT_LEAST, "no higher load could be tried"), ("<", "it missed the SLO at this load")]
    return Table(without_empty(columns), notes)
