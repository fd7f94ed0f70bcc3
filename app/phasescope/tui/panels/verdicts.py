"""A level's one answer: the limit that it misses, the phase behind that, and what to try."""

from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, Stage, Verdict
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.live import sentences
from phasescope.display import plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, first_fit, joined, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import cause, heading, hint, split_text

FRAMED_FROM_HEIGHT = 6
ADVICE_BESIDE_FROM_WIDTH = 130
_STAGE_INKS: dict[Stage, str] = {"start": "prefill", "stream": "decode"}
_MORE = hint("3", "more advice")


def draw(canvas: Canvas, scene: Scene) -> None:
    level = scene.level
    if canvas.height < FRAMED_FROM_HEIGHT:
        if level:
            canvas.part(1).write_lines(_in_brief(level, canvas.width - 2, canvas.height))
        return
    if level is None:
        canvas.framed(*heading("Verdict")).say("No verdict yet", "It will name the slow phase, and what to try.")
        return
    diagnosis = level.diagnosis
    titles = heading("Verdict", "strong", plain(level.label))
    if canvas.width < ADVICE_BESIDE_FROM_WIDTH:
        inside = canvas.framed(*titles)
        inside.write_lines(_in_brief(level, inside.width, inside.height))
        return
    frame = canvas
    if diagnosis.advice:
        frame = canvas.part(width=canvas.width // 2)
        _draw_advice(canvas.part(frame.width), diagnosis)
    inside = frame.framed(*titles, corner=preemptions(level))
    lines = wrapped(answer(diagnosis), inside.width)
    for stage, verdict in sentences.verdicts_in_order(diagnosis):
        if len(lines) < inside.height:
            lines += wrapped(evidence(diagnosis, stage, verdict), inside.width, most=inside.height - len(lines))
    inside.write_lines(lines)
    frame.footnote(split_text(diagnosis.ttft_split))


def answer(diagnosis: Diagnosis) -> Line:
    return [Text(plain(diagnosis.answer, 800), "bad" if diagnosis.limit else "strong")]


def preemptions(level: Level) -> Line:
    text = sentences.preemptions_text(sentences.preemptions_of(level))
    return [Text(text, "bad")] if text else []


def evidence(diagnosis: Diagnosis, stage: Stage, verdict: Verdict) -> Line:
    """The phase that is not behind the answer is drawn quietly."""
    is_slow = stage == diagnosis.slow
    return [
        Text(f"{stage.capitalize()}: ", _STAGE_INKS[stage] + "-strong" * is_slow),
        cause(verdict, "strong" if is_slow else "text"),
        Text(f". {plain(verdict.evidence, 800)}", "text" if is_slow else "muted"),
    ]


def advice_paragraphs(diagnosis: Diagnosis, width: int) -> list[list[Line]]:
    paragraphs = []
    for rank, advice in enumerate(diagnosis.advice, 1):
        paragraphs.append(wrapped(_advice_in_full(advice), width, label=[Text(f"{rank}. ", "key")]))
    return paragraphs


def _advice_in_full(advice: Advice) -> Line:
    line = [Text(sentences.action_text(advice))]
    if advice.flag:
        line += [Text(": "), Text(plain(advice.setting), "accent")]
    if advice.effect:
        line.append(Text(f". PREDICTED: {advice.effect}"))
    return [*line, Text(". "), Text(f"Trade-off: {plain(advice.tradeoff)}.", "muted")]


def _draw_advice(canvas: Canvas, diagnosis: Diagnosis) -> None:
    inside = canvas.framed(*heading("What to try", "accent-strong", "the most promising first"))
    lines: list[Line] = []
    for paragraph in advice_paragraphs(diagnosis, inside.width):
        if len(lines) + len(paragraph) > inside.height:
            canvas.footnote(_MORE)
            break
        lines += paragraph
    inside.write_lines(lines)


def _in_brief(level: Level, width: int, height: int) -> list[Line]:
    """The answer with any preemptions, then the first advice, and as much evidence between them as fits."""
    diagnosis = level.diagnosis
    advice = []
    if diagnosis.advice:
        advice = [_first_advice(diagnosis.advice[0], width)]
    opening = joined([preemptions(level), answer(diagnosis)], " · ")  # first, so that they are never cut off
    lines = wrapped(opening, width, most=max(height - len(advice), 1))
    for stage, verdict in sentences.verdicts_in_order(diagnosis):
        room = height - len(lines) - len(advice)
        if diagnosis.slow is None and stage == "start":  # neither phase matters more, so the stream keeps a line
            room -= 1
        if room > 0:
            lines += wrapped(evidence(diagnosis, stage, verdict), width, most=room)
    return lines + advice


def _first_advice(advice: Advice, width: int) -> Line:
    action = [Text("Try ", "key"), Text(f"to {plain(advice.action)}")]
    change = action
    terse = action
    if advice.flag:
        setting = Text(plain(advice.setting), "accent")
        change = [*action, Text(": "), setting]
        terse = [action[0], setting]
    in_full = [*change, Text(f". Trade-off: {plain(advice.tradeoff)}.", "muted")]
    rest = hint("3", "trade-off")
    choices = [joined([in_full, _MORE]), in_full, joined([change, rest]), joined([terse, rest]), terse]
    if advice.effect:
        effect = Text(f". PREDICTED: {advice.effect}", "muted")
        gain = Text(effect.text.partition(", ")[0], "muted")
        choices = [joined([[*change, effect], _MORE]), [*terse, effect], [*terse, gain], *choices[2:]]
    return first_fit(width, *choices)
