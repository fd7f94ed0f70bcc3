"""A comparison as a table and sentences."""

from collections.abc import Sequence
from typing import NamedTuple

from phasescope.analysis.compare.comparison import Comparison, RunAtLevel, compared_figures
from phasescope.analysis.compare.differences import SMALL_CHANGE, Difference, Judgement
from phasescope.analysis.compare.losses import longer_run
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.figures.catalog import (
    ATTAINMENT,
    EFFICIENCY,
    ESSENTIAL,
    FIGURES_BY_KEY,
    GOODPUT,
    POWER,
    THIN,
    Figure,
)
from phasescope.analysis.figures.summary import Level
from phasescope.display import change_text, dotted, number, plain, whole
from phasescope.report import wording
from phasescope.report.columns import Cell, Column, Table, Tone, without_empty, words_column
from phasescope.report.figure_tables import failed_cell, figure_cell, notes_for, settling_mark, slo_column
from phasescope.report.gate import LETTERS, gate_doubts, gate_faults, gate_text, settling_text
from phasescope.report.terminal import MIN_WIDTH, as_text, grid, paragraph

_JUDGEMENT_MARKS: dict[Judgement, tuple[str, Tone]] = {
    "better": ("✓", "good"),
    "worse": ("✗", "bad"),
    "noise": ("≈", "dim"),
    "unknown": (THIN, "dim"),
}
_NOTES = (("✓", "better"), ("✗", "worse"), ("≈", "within the noise"))
_LABEL_LIMIT = 12  # in the table


def comparison_table(comparison: Comparison, runs: Sequence[NamedRun], width: int, ascii_only: bool = False) -> str:
    width = max(width, MIN_WIDTH)

    def paragraphs(texts: Sequence[str], label: str = "") -> list[str]:
        return [line for text in texts for line in paragraph(text, width, label)]

    legend = []
    for letter, run in zip(LETTERS, runs, strict=False):
        legend += paragraph(f"{plain(run.title)} · {run_text(run)}", width, f"{letter}  ")
    energy = compared_energy_table(comparison, runs)
    blocks = [
        legend + paragraph(scope_text(comparison), width),
        grid(compared_levels_table(comparison, runs), width),
        grid(energy, width) if energy else [],
        paragraphs([outcome_text(comparison, runs, run) for run in range(1, len(runs))]),
        paragraphs([plain(warning.message) for warning in comparison.warnings], "! "),
    ]
    if comparison.gate:
        gate = comparison.gate
        faults = paragraphs(gate_faults(gate), "  ✗ ") + paragraphs(gate_doubts(gate), "  ? ")
        blocks.append(paragraphs([gate_text(gate)]) + faults)
    return as_text(blocks, ascii_only)


def scope_text(comparison: Comparison) -> str:
    if comparison.class_name is None:
        return ""
    return f"The figures are of the class {plain(comparison.class_name)} alone, under the whole mix's load."


def run_text(run: NamedRun) -> str:
    simulated = wording.SIMULATED if run.summary.target.simulated else ""
    source = f"from {wording.source_name(run.summary.source)}" if run.summary.source else ""
    file = plain(run.name) if run.summary.label else ""
    think_time = wording.think_time_phrase(run.summary.think_time)
    date = wording.date_text(run.summary.started_at)
    return dotted([file, simulated, source, wording.target_text(run.summary), think_time, date])


def _rows(comparison: Comparison, runs: Sequence[NamedRun]) -> tuple[list[RunAtLevel], list[Level], list[Column]]:
    """One for each run at each level, and the columns that name them."""
    parts = []
    labels = []
    for compared in comparison.levels:
        parts += compared.runs
        labels += [plain(compared.label)] + [""] * (len(compared.runs) - 1)
    levels = [runs[part.run].summary.levels[part.level] for part in parts]
    names = [
        f"{letter} {plain(run.summary.label, _LABEL_LIMIT)}".strip() for letter, run in zip(LETTERS, runs, strict=False)
    ]
    letters = [Cell(names[part.run], settling_mark(level)) for part, level in zip(parts, levels, strict=True)]
    return parts, levels, [words_column("load", labels), Column("", "", letters, words=True)]


def compared_energy_table(comparison: Comparison, runs: Sequence[NamedRun]) -> Table | None:
    """Apart from the latencies, beside which it would be the first to give way."""
    parts, levels, columns = _rows(comparison, runs)
    if not any(level.gpu for level in levels):
        return None
    columns += [
        Column("GPUs", "count", [Cell(whole(level.gpu.count if level.gpu else None)) for level in levels], 2),
        Column(*POWER.heading, [figure_cell(POWER, level) for level in levels]),
        Column("GPUs", "J/token", [Cell(number(level.measured("joules_per_output_token"))) for level in levels], 1),
        Column(EFFICIENCY.title, EFFICIENCY.unit, [figure_cell(EFFICIENCY, level) for level in levels]),
        Column(EFFICIENCY.title, "vs A", [_change_cell(part.differences.get(EFFICIENCY.key)) for part in parts]),
    ]
    return Table(columns, [*_NOTES, *notes_for([])])


def compared_levels_table(comparison: Comparison, runs: Sequence[NamedRun]) -> Table:
    parts, levels, columns = _rows(comparison, runs)
    for figure in compared_figures(runs):
        priority = _priority(figure)
        changes = [_change_cell(part.differences.get(figure.key)) for part in parts]
        if figure is ATTAINMENT:
            columns += slo_column(levels, priority)
            columns.append(Column("SLO", "vs A", changes, priority))
        elif figure is not EFFICIENCY:
            cells = [figure_cell(figure, level) for level in levels]
            columns.append(Column(figure.title, figure.unit, cells, priority))
            columns.append(Column(figure.title, "vs A", changes, priority))
    columns.append(Column("", "failed", [failed_cell(level) for level in levels], ESSENTIAL + 1))
    notes = [*_NOTES, *notes_for(levels)]
    if any(part.warm_cache for part in parts):
        notes.append((THIN, "a warm cache may explain it"))
    return Table(without_empty(columns), notes)


def _priority(figure: Figure) -> int:
    """What the gate checks in every run is always shown. Of the rest, a figure that only some have tells the most."""
    if figure is GOODPUT:
        return ESSENTIAL + 3
    if figure.is_optional:
        return ESSENTIAL + 1 + (figure is ATTAINMENT)
    if figure.gated:
        return 0
    return ESSENTIAL + 3 + (figure.unit != "ms")


class _Finding(NamedTuple):
    """One figure's difference from the baseline at one level."""

    label: str
    level: Level
    figure: Figure
    difference: Difference

    @property
    def factor(self) -> float:
        """Half as much is as large a change as twice as much."""
        ratio = max(self.difference.change + 1, 1e-9)
        return max(ratio, 1 / ratio)

    def __str__(self) -> str:
        return f"{self.figure.title} {change_text(self.difference.change)} at {plain(self.label)}"


def outcome_text(comparison: Comparison, runs: Sequence[NamedRun], run: int) -> str:
    """One run against the baseline, and what would settle its largest difference that is in doubt."""
    found = [
        _Finding(label, runs[run].summary.levels[part.level], FIGURES_BY_KEY[key], difference)
        for label, part in comparison.shared_levels(run)
        for key, difference in part.differences.items()
    ]
    found.sort(key=lambda each: -each.factor)
    text = _findings_text(comparison, run, found)
    noise = [each for each in found if each.difference.judgement == "noise"]
    doubt = next((each for each in noise if abs(each.difference.change) > SMALL_CHANGE), None)
    if comparison.gate or not doubt:  # a gate lists its own
        return text
    return f"{text} In doubt is {doubt}: {settling_text(longer_run(doubt.difference, doubt.level))}."


def _findings_text(comparison: Comparison, run: int, found: Sequence[_Finding]) -> str:
    """`found` has the largest first."""
    shared = comparison.shared_levels(run)
    letter = LETTERS[run]
    broken = [label for label, part in shared if part.requests.all_failed]
    if broken:
        return f"In {letter}, every request failed at {plain(', '.join(broken))}."
    if not found:
        return f"{letter} has no measured level in common with A."
    clauses = []
    for judgement in ("worse", "better"):
        alike = [each for each in found if each.difference.judgement == judgement]
        if alike:
            clauses.append(f"{judgement} in {len(alike)} of {len(found)} figures (most of all {alike[0]})")
    if clauses:
        return f"Against A, {letter} is {' and '.join(clauses)}."
    if any(part.warm_cache for _, part in shared):
        return f"A and {letter} cannot be compared, since one found more of its prompts in the server's cache."
    if any(each.difference.judgement == "unknown" for each in found):
        return f"{letter} shows no clear difference from A, but some figures have too few samples to tell."
    return f"Every difference between A and {letter} is within the noise."


def _change_cell(difference: Difference | None) -> Cell:
    if difference is None:
        return Cell("")
    return Cell(change_text(difference.change), *_JUDGEMENT_MARKS[difference.judgement])
