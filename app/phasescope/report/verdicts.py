"""The verdicts under the table. Levels with the same answer and advice share one."""

from collections.abc import Sequence
from dataclasses import dataclass

from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.summary import Level, Summary
from phasescope.analysis.live import sentences
from phasescope.display import capitalized, plain
from phasescope.report.terminal import paragraph, phrases

_INDENT = "  "
_LABEL_WIDTH = 8


@dataclass(frozen=True)
class _Finding:
    """The levels that share an answer and its advice."""

    levels: str
    example: Level  # the one whose figures and values are given
    preemptions: int  # in all of them


def verdict_blocks(summary: Summary, width: int) -> list[list[str]]:
    if summary.source and not summary.source.token_times:
        return []
    return [_verdict(finding, width) for finding in _findings(summary)]


def _verdict(finding: _Finding, width: int) -> list[str]:
    diagnosis = finding.example.diagnosis
    label = plain(finding.example.label)
    answer = plain(diagnosis.answer)
    if finding.levels != label:
        answer = f"At {label}: {answer}"
    lines = phrases([f"Verdict at {finding.levels}", sentences.preemptions_text(finding.preemptions)], width)
    lines += paragraph(answer, width, _INDENT)
    for stage, verdict in sentences.verdicts_in_order(diagnosis):
        text = f"{capitalized(sentences.cause_text(verdict))}. {plain(verdict.evidence)}"
        lines += paragraph(text, width, _INDENT + stage.capitalize().ljust(_LABEL_WIDTH))
    for rank, advice in enumerate(diagnosis.advice, 1):
        heading = "Try" if rank == 1 else ""
        lines += paragraph(_advice_text(advice), width, f"{_INDENT}{heading:{_LABEL_WIDTH}}{rank}. ")
    return lines


def _advice_text(advice: Advice) -> str:
    setting = f": {plain(advice.setting)}" if advice.flag else ""
    return f"{sentences.action_text(advice)}{setting}. Trade-off: {plain(advice.tradeoff)}."


def _findings(summary: Summary) -> list[_Finding]:
    levels = summary.levels
    if summary.search:  # it jumps up and down as it closes in
        levels = sorted(levels, key=lambda level: level.setting.load)
    alike: dict[object, list[int]] = {}
    for index, level in enumerate(levels):
        if level.ttft_ms or level.itl_ms or level.diagnosis.slow:
            alike.setdefault(_kind_of_answer(level), []).append(index)
    found = []
    for indexes in alike.values():
        members = [levels[index] for index in indexes]
        example = members[-1]
        if summary.search and example.diagnosis.limit:  # the lightest load that fails is the one to mend
            example = members[0]
        preemptions = sum(map(sentences.preemptions_of, members))
        found.append(_Finding(_levels_text(levels, indexes), example, preemptions))
    return found


def _kind_of_answer(level: Level) -> object:
    diagnosis = level.diagnosis
    preempted = sentences.preemptions_of(level) > 0
    if diagnosis.slow is None:
        return diagnosis.answer, preempted
    actions = tuple(advice.action for advice in diagnosis.advice)
    return diagnosis.limit, sentences.slow_cause_text(diagnosis), actions, preempted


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
