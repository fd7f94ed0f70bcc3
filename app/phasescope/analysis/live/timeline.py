"""A run second by second, with the moves of the dial."""

import numpy as np

from phasescope.analysis.figures.labels import move_label
from phasescope.analysis.figures.summary import Second
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.live.snapshot import Mark, Timeline


def timeline_of(fold: Fold, class_index: int | None, end: int) -> Timeline:
    seconds = fold.per_second
    return Timeline(
        output_tokens=seconds.tokens(class_index, 0, end, fold.ratio.value)[0],
        input_tokens=seconds.input_tokens.read(class_index, 0, end),
        in_flight=seconds.in_flight.read(class_index, end),
        waiting=seconds.waiting.read(class_index, end),
        errors=seconds.errors.read(class_index, 0, end),
        marks=_marks(fold),
    )


def _marks(fold: Fold) -> list[Mark]:
    marks = []
    previous = None
    for span in fold.levels.spans:
        setting = span.stage.setting
        at_s = span.start_us / SECOND_US
        if span.warmup:
            marks.append(Mark(at_s, "warm-up", "warmup"))
        elif setting.paused and not span.passing:
            if not fold.search:  # a search's pauses only let the server drain
                marks.append(Mark(at_s, "pause", "pause"))
            previous = setting
        elif span.is_level:
            marks.append(Mark(at_s, move_label(setting, previous), "level"))
            previous = setting
        marks += [Mark(at_us / SECOND_US, "long prompt", "long_prompt") for at_us, _ in span.long_prompts]
    return marks


def series_of(fold: Fold) -> list[Second]:
    now_us = fold.now_us
    if now_us <= 0:
        return []
    last, into_us = divmod(now_us - 1, SECOND_US)
    line = timeline_of(fold, None, last + 2)
    line.in_flight[last] *= SECOND_US / (into_us + 1)  # the last second is not whole
    columns = []
    for column in (line.output_tokens, line.input_tokens, line.errors):
        column[last] += column[last + 1]  # what came at the very end of a whole second
        columns.append(np.rint(column[:-1]).astype(int).tolist())
    return [
        Second(t, output, prompt, round(float(line.in_flight[t]), 1), errors)
        for t, (output, prompt, errors) in enumerate(zip(*columns, strict=True))
    ]
