"""A level's one answer: the limit that it misses, the phase behind that, and what to try."""

from collections.abc import Iterator

from phasescope.analysis import sentences
from phasescope.analysis.diagnosis.verdicts import Diagnosis, Stage, Verdict
from phasescope.analysis.figures.summary import Level
from phasescope.display import plain
from phasescope.report.fleet import with_short_names
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, first_fit, in_whole_clauses, joined, wrapped
from phasescope.tui.panels.replicas import name_limit
from phasescope.tui.scene import Scene

FRAMED_FROM_HEIGHT = 6
ADVICE_BESIDE_FROM_WIDTH = 130
_MORE = [Text("more in view ", "muted", "3"), Text("3", "key", "3")]


def draw(canvas: Canvas, scene: Scene) -> None:
    level = scene.level
    if canvas.height < FRAMED_FROM_HEIGHT:
        if level:
            canvas.part(1).write_lines(_in_brief(level, canvas.width - 2, canvas.height))
        return
    if level is None:
        canvas.framed("Verdict").say("No verdict yet", "It will name the slow phase, and what to try.")
        return
    diagnosis = level.diagnosis
    wide = canvas.width >= ADVICE_BESIDE_FROM_WIDTH
    frame = canvas
    if wide and diagnosis.advice:
        frame = canvas.part(width=canvas.width // 2)
        _draw_advice(canvas.part(frame.width), diagnosis)
    inside = frame.framed("Verdict", "strong", plain(level.label))
    inside.write_lines((findings if wide else _in_brief)(level, inside.width, inside.height))
    if wide and diagnosis.ttft_split:
        frame.footnote([Text(f"mean TTFT: {sentences.sum_text(diagnosis.ttft_split.parts_ms())}", "muted")])


def answer(level: Level, width: int) -> Line:
    """Preemptions come first, so that they never give way."""
    diagnosis = level.diagnosis
    text = with_short_names(plain(diagnosis.answer, 800), level.fleet, name_limit(width))
    sentence = Text(text, "bad" if diagnosis.limit else "strong")
    preemptions = sentences.preemptions_text(level.preemptions)
    return [Text(preemptions, "bad"), Text(" · ", "faint"), sentence] if preemptions else [sentence]


def evidence(diagnosis: Diagnosis, stage: Stage, verdict: Verdict) -> Line:
    """The phase that is not behind the answer is drawn quietly."""
    is_slow = stage == diagnosis.slow
    return [
        Text(f"{stage.capitalize()}: ", sentences.STAGE_PHASES[stage] + "-strong" * is_slow),
        Text(plain(verdict.evidence, 800), "text" if is_slow else "muted"),
    ]


def advice_paragraphs(diagnosis: Diagnosis, width: int) -> Iterator[list[Line]]:
    for rank, words in enumerate(map(sentences.advice_words, diagnosis.advice), 1):
        line = [Text(words.action)]
        if words.setting:
            line += [Text(": "), Text(words.setting, "accent")]
        if words.effect:
            line.append(Text(f". {words.effect}"))
        yield wrapped([*line, Text(". "), Text(words.tradeoff, "muted")], width, label=[Text(f"{rank}. ", "key")])


def _draw_advice(canvas: Canvas, diagnosis: Diagnosis) -> None:
    inside = canvas.framed("What to try", "accent-strong", "the most promising first")
    lines: list[Line] = []
    for paragraph in advice_paragraphs(diagnosis, inside.width):
        if len(lines) + len(paragraph) > inside.height:
            canvas.footnote(_MORE)
            break
        lines += paragraph
    inside.write_lines(lines)


def _in_brief(level: Level, width: int, height: int) -> list[Line]:
    advice = first_advice(level, width)
    return findings(level, width, height - len(advice)) + advice


def findings(level: Level, width: int, height: int) -> list[Line]:
    """The answer, then the evidence for each phase. Where room is short, each has a row before either has two."""
    diagnosis = level.diagnosis
    lines = in_whole_clauses(answer(level, width), width, height)
    verdicts = sentences.verdicts_in_order(diagnosis)[: height - len(lines)]
    for place, (stage, verdict) in enumerate(verdicts, 1):
        rows = height - len(lines) - (len(verdicts) - place)
        lines += in_whole_clauses(evidence(diagnosis, stage, verdict), width, rows)
    return lines


def first_advice(level: Level, width: int) -> list[Line]:
    if not level.diagnosis.advice:
        return []
    advice = level.diagnosis.advice[0]
    what = with_short_names(plain(advice.action), level.fleet, name_limit(width))
    action = [Text("Try ", "key"), Text(f"to {what}")]
    change = terse = action
    words = sentences.advice_words(advice)
    if words.setting:
        change = [*action, Text(": "), Text(words.setting, "accent")]
        terse = [action[0], change[-1]]
    in_full = [*change, Text(f". {words.tradeoff}", "muted")]
    choices = [joined([in_full, _MORE]), in_full, joined([change, _MORE]), change, joined([terse, _MORE]), terse]
    if words.effect:
        effect = Text(f". {words.effect}", "muted")
        gain = Text(effect.text.partition(", ")[0], "muted")
        choices = [joined([[*change, effect], _MORE]), [*terse, effect], [*terse, gain], *choices[2:]]
    if not words.setting and ", " in what:
        choices.append(joined([[action[0], Text(f"to {what.partition(', ')[0]}")], _MORE]))
    return [first_fit(width, *choices)]
