"""The summary as plain text."""

from phasescope.analysis.figures.summary import ErrorGroup, Summary
from phasescope.analysis.live.sentences import config_text
from phasescope.display import plain
from phasescope.report import wording
from phasescope.report.figure_tables import classes_table, levels_table, turns_table
from phasescope.report.ranges import uncertainty_table
from phasescope.report.terminal import MIN_WIDTH, as_text, grid, paragraph, phrases
from phasescope.report.verdicts import verdict_blocks

_MAX_TURNS = 6
_INDENT = "  "


def summary_table(summary: Summary, width: int, ascii_only: bool = False) -> str:
    width = max(width, MIN_WIDTH)
    levels = grid(levels_table(summary.levels), width)
    if not summary.levels:
        levels.append("No level was measured.")
    uncertainty = uncertainty_table(summary.levels)
    blocks = [
        _heading(summary, width),
        levels,
        grid(uncertainty, width) if uncertainty else [],
        grid(classes_table(summary), width) if len(summary.classes) > 1 else [],
        _turns(summary, width),
        paragraph(
            f"{wording.cache_text(summary, summary.target.server)} {wording.bundling_text(summary)}".strip(), width
        ),
        *verdict_blocks(summary, width),
        _limit(summary, width),
        _section("Errors", [line for error in summary.errors for line in _error(error, width)]),
        _section("Warnings", _warnings(summary, width)),
    ]
    return as_text(blocks, ascii_only)


def _heading(summary: Summary, width: int) -> list[str]:
    lines = phrases(["phasescope", plain(summary.label), wording.target_text(summary)], width)
    if summary.prediction:
        lines += paragraph(f"{wording.PREDICTED}: {wording.PREDICTED_MEANING}.", width)
        for doubt in summary.prediction.doubts:
            lines += paragraph(doubt, width, "! ")
        lines += paragraph(summary.prediction.basis, width)
    if summary.target.simulated:
        lines += paragraph(f"{wording.SIMULATED}: {wording.SIMULATED_MEANING}", width)
    lines += paragraph(wording.source_text(summary), width)
    lines += phrases([*wording.setup_phrases(summary), wording.lengths_text(summary)], width)
    lines += paragraph(config_text(summary.target.config), width, "Server settings: ")
    if not summary.prediction:
        lines += paragraph(wording.requests_text(summary), width)
    return lines + paragraph(wording.limits_text(summary), width, "SLO: ")


def _limit(summary: Summary, width: int) -> list[str]:
    lines = []
    if summary.search and not summary.prediction:
        lines += paragraph(wording.search_text(summary.search), width, "Search  ")
    if summary.capacity:
        lines += paragraph(summary.capacity.message, width, "Capacity  ")
    return lines


def _turns(summary: Summary, width: int) -> list[str]:
    turns = summary.turns
    if not turns:
        return []
    if len(turns) > _MAX_TURNS:
        turns = [*turns[: _MAX_TURNS - 1], turns[-1]]
    return grid(turns_table(turns), width)


def _error(error: ErrorGroup, width: int) -> list[str]:
    """The message stays on one line where it can, so that it can be searched for."""
    title = f"{_INDENT}{error.count:,} × {plain(error.kind)}"
    message = plain(error.message, wording.MESSAGE_LIMIT)
    indent = _INDENT * 2
    if len(title) + 2 + len(message) <= width:
        lines = [f"{title}: {message}" if message else title]
    elif len(message) <= width:
        lines = [title, indent[: width - len(message)] + message]
    else:
        lines = [title, *paragraph(message, width, indent)]
    return lines + paragraph(error.hint, width, indent + "→ ")


def _warnings(summary: Summary, width: int) -> list[str]:
    lines = []
    for warning in wording.later_warnings(summary):
        text = f"{plain(warning.kind)}: {plain(warning.message, wording.MESSAGE_LIMIT)}"
        lines += paragraph(text, width, _INDENT + "! ")
    return lines


def _section(title: str, lines: list[str]) -> list[str]:
    return [title, *lines] if lines else []
