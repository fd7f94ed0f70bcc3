"""The summary as plain text."""

from collections.abc import Iterator, Sequence

from phasescope.analysis import sentences
from phasescope.analysis.figures.summary import ErrorGroup, Level, Summary
from phasescope.analysis.sentences import config_text
from phasescope.display import capitalized, plain
from phasescope.report import fleet as fleets
from phasescope.report import wording
from phasescope.report.against import against_table, against_text
from phasescope.report.figure_tables import classes_table, levels_table, turns_table, uncertainty_table
from phasescope.report.signals import signal_tables
from phasescope.report.splits import splits_table
from phasescope.report.terminal import MIN_WIDTH, as_text, grid, paragraph, phrases

_MAX_TURNS = 6
_MAX_REPLICAS = 8
_INDENT = "  "


_LABEL_WIDTH = 8


def summary_table(summary: Summary, width: int, ascii_only: bool = False) -> str:
    width = max(width, MIN_WIDTH)
    levels = grid(levels_table(summary.levels), width)
    if not summary.levels:
        levels.append("No level was measured.")
    uncertainty = uncertainty_table(summary.levels)
    turns = summary.turns[:-1][: _MAX_TURNS - 1] + summary.turns[-1:]
    asides = f"{wording.cache_text(summary, summary.target.server)} {wording.bundling_text(summary)}"
    blocks = [
        _heading(summary, width),
        levels,
        grid(uncertainty, width) if uncertainty else [],
        _against(summary, width),
        *(_section(title, grid(table, width)) for title, table in signal_tables(summary.levels)),
        grid(classes_table(summary), width) if len(summary.classes) > 1 else [],
        grid(turns_table(turns), width) if turns else [],
        paragraph(asides.strip(), width),
        _fleet(summary.levels, width),
        *_verdicts(summary, width),
        _splits(summary, width),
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
    return lines + paragraph(wording.run_slo_text(summary), width, "SLO: ")


def _against(summary: Summary, width: int) -> list[str]:
    against = summary.prediction and summary.prediction.against
    if not against:
        return []
    return paragraph(against_text(against), width) + grid(against_table(against), width)


def _splits(summary: Summary, width: int) -> list[str]:
    if not summary.splits:
        return []
    return paragraph(summary.splits.message, width, "Split  ") + grid(splits_table(summary.splits), width)


def _fleet(levels: Sequence[Level], width: int) -> list[str]:
    """At one level, and of many replicas only the odd one and the most and least loaded."""
    level = fleets.telling_level(levels)
    if level is None or level.fleet is None:
        return []
    fleet = level.fleet
    problem = fleets.PROBLEMS[fleet.problem] if fleet.problem else ""
    title = f"Fleet at {plain(level.label)}"
    lines = phrases([title, fleets.known_text(fleet), fleets.unplaced_text(fleet), problem], width)
    shown = fleets.extremes(fleet, _MAX_REPLICAS)
    lines += grid(fleets.replicas_table(fleet, width // 5, terse=width < 120).with_rows(shown), width)
    if len(shown) < len(fleet.replicas):
        lines += paragraph(f"{len(fleet.replicas) - len(shown):,} more have loads in between. --html has all.", width)
    changes = [change for each in levels if each.fleet for change in each.fleet.changes]
    told = [fleets.replica_change_text(change, plain(change.name)) for change in changes[:_MAX_REPLICAS]]
    if len(told) < len(changes):
        told.append(f"{len(changes):,} changes in all")
    return lines + phrases(told, width)


def _limit(summary: Summary, width: int) -> list[str]:
    lines = []
    if summary.search and not summary.prediction:
        lines += paragraph(wording.search_text(summary.search), width, "Search  ")
    if summary.capacity:
        lines += paragraph(summary.capacity.message, width, "Capacity  ")
    return lines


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


def _verdicts(summary: Summary, width: int) -> Iterator[list[str]]:
    """Levels with the same answer and advice share one."""
    if summary.source and not summary.source.token_times:
        return
    levels = [summary.levels[index] for index in summary.reading_order()]
    alike: dict[object, list[int]] = {}
    for index, level in enumerate(levels):
        if level.ttft_ms or level.itl_ms or level.diagnosis.slow:
            alike.setdefault(_kind_of_answer(level), []).append(index)
    for indexes in alike.values():
        example = levels[indexes[-1]]
        if summary.search and example.diagnosis.limit:  # the lightest load that fails is the one to mend
            example = levels[indexes[0]]
        preemptions = sum(levels[index].preemptions for index in indexes)
        yield _verdict(_levels_text(levels, indexes), example, preemptions, width)


def _verdict(levels: str, example: Level, preemptions: int, width: int) -> list[str]:
    diagnosis = example.diagnosis
    answer = plain(diagnosis.answer)
    if levels != plain(example.label):
        answer = f"At {plain(example.label)}: {answer}"
    lines = phrases([f"Verdict at {levels}", sentences.preemptions_text(preemptions)], width)
    lines += paragraph(answer, width, _INDENT)
    for stage, verdict in sentences.verdicts_in_order(diagnosis):
        text = f"{capitalized(sentences.cause_text(verdict))}. {plain(verdict.evidence)}"
        lines += paragraph(text, width, _INDENT + stage.capitalize().ljust(_LABEL_WIDTH))
    for rank, advice in enumerate(diagnosis.advice, 1):
        heading = "Try" if rank == 1 else ""
        words = sentences.advice_words(advice)
        change = f"{words.action}: {words.setting}" if words.setting else words.action
        text = ". ".join(filter(None, (change, words.effect, words.tradeoff)))
        lines += paragraph(text, width, f"{_INDENT}{heading:{_LABEL_WIDTH}}{rank}. ")
    return lines


def _kind_of_answer(level: Level) -> object:
    diagnosis = level.diagnosis
    preempted = level.preemptions > 0
    if diagnosis.slow is None:
        return diagnosis.answer, preempted
    actions = tuple(advice.action for advice in diagnosis.advice)
    return diagnosis.limit, fleets.slowed_by(level), level.fleet and level.fleet.outlier, actions, preempted


def _levels_text(levels: Sequence[Level], indexes: Sequence[int]) -> str:
    by_load = sorted((levels[index] for index in indexes), key=lambda level: level.setting.load)
    labels = list(dict.fromkeys(plain(level.label) for level in by_load))
    if len(labels) == 1:
        return labels[0]
    if len(indexes) == len(levels):
        return "every level"
    if len(indexes) > 2 and indexes[-1] - indexes[0] >= len(indexes):
        return f"{len(indexes)} levels"
    first = labels[0]
    last = labels[-1]
    amount, _, unit = first.partition(" ")
    if last.partition(" ")[2] in (unit, f"{unit}s"):
        first = amount
    return f"{first} {'and' if len(labels) == 2 else 'to'} {last}"
