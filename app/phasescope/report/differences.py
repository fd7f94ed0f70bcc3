"""A comparison as a table and sentences."""

from collections.abc import Callable, Sequence
from string import ascii_uppercase

from phasescope.analysis.compare.comparison import ALL_FAILED, Comparison, Difference, Gate, Regression, Run, pairs
from phasescope.analysis.compare.differences import RATES
from phasescope.analysis.figures.derived import all_failed
from phasescope.analysis.figures.summary import Level
from phasescope.display import change_text, counted, milliseconds, number, plain
from phasescope.report import sheets, wording
from phasescope.report.sheet import Cell, Column, Sheet, filled, words_column
from phasescope.report.terminal import MIN_WIDTH, as_text, grid, paragraph

LETTERS = ascii_uppercase
FIGURE_NAMES = {
    "output_tok_s": "throughput",
    "per_user_tok_s": "each user's speed",
    "ttft_ms.p50": "median TTFT",
    "ttft_ms.p95": "TTFT p95",
    "tpot_ms.p50": "median TPOT",
    "itl_ms.p99": "ITL p99",
}

_NOTES = (("✓", "better"), ("✗", "worse"), ("≈", "within the noise"))
_FIGURES: tuple[tuple[str, str, str, int, Callable[[Level], Cell]], ...] = (
    ("output_tok_s", "throughput", "tok/s", 0, lambda level: sheets.token_cell(level, level.throughput.output_tok_s)),
    (
        "per_user_tok_s",
        "each user",
        "tok/s",
        4,
        lambda level: sheets.token_cell(level, level.throughput.per_user_tok_s),
    ),
    ("ttft_ms.p50", "TTFT p50", "ms", 0, lambda level: sheets.ttft_cell(level, level.setting.open_loop, "p50")),
    ("ttft_ms.p95", "TTFT p95", "ms", 0, lambda level: sheets.ttft_cell(level, level.setting.open_loop, "p95")),
    ("tpot_ms.p50", "TPOT p50", "ms", 0, lambda level: sheets.spread_cell(level.tpot_ms, "p50")),
    ("itl_ms.p99", "ITL p99", "ms", 3, lambda level: sheets.itl_cell(level, "p99")),
)


def comparison_table(comparison: Comparison, runs: Sequence[Run], width: int, ascii_only: bool = False) -> str:
    width = max(width, MIN_WIDTH)

    def paragraphs(texts: Sequence[str], label: str = "") -> list[str]:
        return [line for text in texts for line in paragraph(text, width, label)]

    legend = [
        line
        for letter, run in zip(LETTERS, runs, strict=False)
        for line in paragraph(f"{plain(run.name)} · {run_text(run)}", width, f"{letter}  ")
    ]
    gate = comparison.gate
    blocks = [
        legend + paragraphs(scope_text(comparison)),
        grid(comparison_sheet(comparison, runs), width),
        paragraphs([outcome_text(comparison, run) for run in range(1, len(runs))]),
        paragraphs([plain(warning.message) for warning in comparison.warnings], "! "),
        [*paragraphs([gate_text(gate)]), *paragraphs(gate_faults(gate), "  ✗ ")] if gate else [],
    ]
    return as_text(blocks, ascii_only)


def scope_text(comparison: Comparison) -> list[str]:
    name = comparison.class_name
    return [] if name is None else [f"The figures are of the class {plain(name)} alone, under the whole mix's load."]


def run_text(run: Run) -> str:
    simulated = wording.SIMULATED if run.summary.target.simulated else ""
    return " · ".join(filter(None, [simulated, wording.target_text(run.summary), wording.date_text(run.summary)]))


def comparison_sheet(comparison: Comparison, runs: Sequence[Run]) -> Sheet:
    sides = [side for level in comparison.levels for side in level.runs]
    levels = [runs[side.run].summary.levels[side.level] for side in sides]
    labels = [plain(level.label) if side is level.runs[0] else "" for level in comparison.levels for side in level.runs]
    letters = [
        Cell(LETTERS[side.run], "" if level.settled else sheets.UNSETTLED)
        for side, level in zip(sides, levels, strict=True)
    ]
    columns = [words_column("load", labels), Column("", "", letters, words=True)]
    for name, group, unit, extra, cell in _FIGURES:
        columns.append(Column(group, unit, [cell(level) for level in levels], extra))
        columns.append(Column(group, "vs A", [_change_cell(side.differences.get(name)) for side in sides], extra))
    columns.append(Column("", "failed", [sheets.failed_cell(level) for level in levels], 1))
    columns.append(Column("SLO", "met", [sheets.slo_cell(level) for level in levels], 2))
    scheduled = [sheets.SCHEDULED_NOTE] if any(level.setting.open_loop for level in levels) else []
    return Sheet(filled(columns), [*_NOTES, *sheets.NOTES, *scheduled])


def outcome_text(comparison: Comparison, run: int) -> str:
    """One run against the baseline, in a sentence."""
    shared, letter = pairs(comparison.levels, run), LETTERS[run]
    broken = [label for label, _, side in shared if all_failed(side.requests)]
    if broken:
        return f"In {letter}, every request failed at {plain(', '.join(broken))}."
    found = [(label, name, each) for label, _, side in shared for name, each in side.differences.items()]
    if not found:
        return f"{letter} has no measured level in common with A."
    clauses = []
    for judgement in ("worse", "better"):
        if alike := [entry for entry in found if entry[2].judgement == judgement]:
            label, name, most = max(alike, key=lambda entry: _size(entry[2]))
            example = f"{FIGURE_NAMES[name]} {change_text(most.change)} at {plain(label)}"
            clauses.append(f"{judgement} in {len(alike)} of {len(found)} figures (most of all {example})")
    if clauses:
        return f"Against A, {letter} is {' and '.join(clauses)}."
    if any(each.judgement == "unknown" for _, _, each in found):
        return f"{letter} shows no clear difference from A, but some figures have too few samples to tell."
    return f"Every difference between A and {letter} is within the noise."


def gate_text(gate: Gate) -> str:
    limit = f"{gate.max_regression * 100:g}%"
    if gate.regressions:
        return f"FAILED: {counted(len(gate.regressions), 'regression')} beyond {limit}."
    return f"PASSED: no regression beyond {limit}." if gate.passed else "NOT CHECKED: there is nothing to compare."


def gate_faults(gate: Gate) -> list[str]:
    unchecked = [f"{LETTERS[run]} has no measured level in common with A." for run in gate.unchecked]
    return [*map(_regression_text, gate.regressions), *unchecked]


def _size(difference: Difference) -> float:
    ratio = max(difference.change + 1, 1e-9)
    return max(ratio, 1 / ratio)


def _change_cell(difference: Difference | None) -> Cell:
    if difference is None:
        return Cell("")
    text = change_text(difference.change)
    return {
        "better": Cell(text, "✓", "good"),
        "worse": Cell(text, "✗", "bad"),
        "noise": Cell(text, "≈", "dim"),
        "unknown": Cell(text, sheets.THIN, "dim"),
    }[difference.judgement]


def _regression_text(regression: Regression) -> str:
    where = f"{LETTERS[regression.run]} at {plain(regression.level)}"
    if regression.figure == ALL_FAILED:
        return f"{where}: requests failed and none succeeded"
    before, after = (
        f"{number(value)} tok/s" if regression.figure in RATES else milliseconds(value)
        for value in (regression.before, regression.after)
    )
    name, difference = FIGURE_NAMES[regression.figure], regression.difference
    if difference is None:
        return f"{where}: {name} was {before}, and now has no sample"
    doubts = {"noise": ", within the noise: run longer", "unknown": ", from few samples: run longer"}
    return (
        f"{where}: {name} {before} → {after} ({change_text(difference.change)}{doubts.get(difference.judgement, '')})"
    )
