"""A level's one answer: the limit that it misses, the phase behind that, and what to try."""

from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, Stage, Verdict
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.live import sentences
from phasescope.display import plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, first_fit, in_whole_clauses, joined, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading

FRAMED_FROM_HEIGHT = 6
ADVICE_BESIDE_FROM_WIDTH = 130
_STAGE_INKS: dict[Stage, str] = {"start": "prefill", "stream": "decode"}
_MORE = [Text("more in view ", "muted", "3"), Text("3", "key", "3")]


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
    inside = frame.framed(*titles)
    inside.write_lines(_findings(level, inside.width, inside.height))
    if diagnosis.ttft_split:
        frame.footnote([Text(f"mean TTFT: {sentences.sum_text(diagnosis.ttft_split.parts_ms())}", "muted")])


def answer(level: Level) -> Line:
    """Preemptions come first, so that they never give way."""
    diagnosis = level.diagnosis
    sentence = Text(plain(diagnosis.answer, 800), "bad" if diagnosis.limit else "strong")
    preemptions = sentences.preemptions_text(sentences.preemptions_of(level))
    if not preemptions:
        return [sentence]
    return [Text(preemptions, "bad"), Text(" · ", "faint"), sentence]


def evidence(diagnosis: Diagnosis, stage: Stage, verdict: Verdict) -> Line:
    """The phase that is not behind the answer is drawn quietly."""
    is_slow = stage == diagnosis.slow
    return [
        Text(f"{stage.capitalize()}: ", _STAGE_INKS[stage] + "-strong" * is_slow),
        Text(plain(verdict.evidence, 800), "text" if is_slow else "muted"),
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
    advice = [_first_advice(each, width) for each in level.diagnosis.advice[:1]]
    return _findings(level, width, height - len(advice)) + advice


def _findings(level: Level, width: int, height: int) -> list[Line]:
    """The answer, then the evidence for each phase. Where room is short, each has a row before either has two."""
    diagnosis = level.diagnosis
    lines = in_whole_clauses(answer(level), width, height)
    verdicts = sentences.verdicts_in_order(diagnosis)[: height - len(lines)]
    for place, (stage, verdict) in enumerate(verdicts, 1):
        rows = height - len(lines) - (len(verdicts) - place)
        lines += in_whole_clauses(evidence(diagnosis, stage, verdict), width, rows)
    return lines


def _first_advice(advice: Advice, width: int) -> Line:
    action = [Text("Try ", "key"), Text(f"to {plain(advice.action)}")]
    change = action
    terse = action
    if advice.flag:
        setting = Text(plain(advice.setting), "accent")
        change = [*action, Text(": "), setting]
        terse = [action[0], setting]
    in_full = [*change, Text(f". Trade-off: {plain(advice.tradeoff)}.", "muted")]
    choices = [joined([in_full, _MORE]), in_full, joined([change, _MORE]), change, joined([terse, _MORE]), terse]
    if advice.effect:
        effect = Text(f". PREDICTED: {advice.effect}", "muted")
        gain = Text(effect.text.partition(", ")[0], "muted")
        choices = [joined([[*change, effect], _MORE]), [*terse, effect], [*terse, gain], *choices[2:]]
    return first_fit(width, *choices)
