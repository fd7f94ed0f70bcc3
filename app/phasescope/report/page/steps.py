"""Where each level's server time went, and its latest steps."""

import math
from collections.abc import Callable, Sequence

from phasescope.analysis.figures.summary import Level
from phasescope.analysis.live import sentences
from phasescope.analysis.live.snapshot import LevelView
from phasescope.display import counted, plain
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, Plot, figure, legend, short_number, short_time
from phasescope.steps.sample import Singles

_DRAWN_STEPS = 120  # more would be thinner than a few pixels each
_MEANINGS = {
    "prefill": "processing prompts",
    "decode": "generating tokens",
    "paused": "all streams stalled, and no prompt explains it",
    "idle": "no request to work on",
}


def server_time(levels: Sequence[Level]) -> Html:
    """A bar for each level, each as wide as the whole of its time."""
    rows = []
    named: set[str] = set()
    for level in levels:
        bar = tag("small", sentences.NO_STEPS)
        if level.steps:
            shares = sentences.time_shares(level.steps.server_time)
            named.update(shares)
            bar = tag("div.stack", (_time_part(name, share) for name, share in shares.items()))
        rows += [tag("span", plain(level.label)), bar]
    notes = [legend(*((name, f"{name}: {meaning}") for name, meaning in _MEANINGS.items() if name in named))]
    if not all(level.steps for level in levels):
        notes.append(tag("p.notes", sentences.NO_STEPS_REASON))
    return tag("div.card", tag("div.split.shares", rows), notes)


def _time_part(name: str, share: float) -> Html:
    text = f"{name} {sentences.share_text(share)}"
    return tag(f"i.{name}", tag("span", text), style=f"width:{share:.2%}", title=text)


def steps_figures(level: Level, view: LevelView) -> Html:
    sample = view.steps
    if level.steps is None or sample is None or not len(sample.end_s):
        return Html()
    duration_ms = sample.duration_ms[-_DRAWN_STEPS:]
    decode_ms = duration_ms - sample.prefill_ms[-_DRAWN_STEPS:]
    times = _chart("The time of each step", {"prefill": duration_ms, "decode": decode_ms}, short_time, "low")
    batch = _chart("The batch of each step", {"whole": sample.batch[-_DRAWN_STEPS:]}, short_number, "strip")
    prompt_tokens = sample.prompt_tokens[-_DRAWN_STEPS:]
    prompts = _chart("The prompt tokens of each step", {"prefill": prompt_tokens}, short_number, "strip")
    gloss = f"the time of each of the last {counted(len(duration_ms), 'step')}, with prefill on top"
    return tag(
        "div.steps",
        figure("Steps", gloss, times),
        figure("Batch", "the streams that got a token", batch, ink="whole"),
        figure("Prompt tokens", "computed, estimated", prompts, ink="prefill"),
        tag("p", sentences.costs_text(level.steps.costs), " ", tag("small", sentences.steps_text(level.steps))),
    )


def _chart(description: str, layers: dict[str, Singles], label: Callable[[float], str], size: str) -> Html:
    """`layers` are by ink, from the back to the front."""
    most = max(float(values.max()) for values in layers.values())
    top = math.ceil(max(most, 1))
    plot = Plot(Axis(0, 1), Axis(0, top, [(0, "0"), (top, label(float(f"{top:.3g}")))]))
    return plot.drawn(description, [plot.bars(values.tolist(), ink) for ink, values in layers.items()], size=size)
