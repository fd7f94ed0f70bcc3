"""One line that walks a newcomer through the demo, by what has happened so far."""

from typing import NamedTuple

from phasescope.events import LONG_PROMPT_USER
from phasescope.profile.model import Setting
from phasescope.tui.draw.text import Line, Text, first_fit
from phasescope.tui.scene import Scene


class Step(NamedTuple):
    wordy: str
    terse: str  # with the advice, it fits 80 columns
    key: str
    advice: str


def lines(scene: Scene, width: int) -> list[Line]:
    setting = scene.setting
    if not (scene.live and setting and setting.simulator) or setting.open_loop or scene.status.schedule_step:
        return []
    if any(row.user == LONG_PROMPT_USER and row.last_s is None and not row.outcome for row in scene.snapshot.streams):
        watch = Text("Watch the other rows when the server gets to the long prompt on top.", "strong")
        return [[Text("▸ ", "accent"), watch]]
    step = _step(scene, setting)
    advice = [Text(" Press ", "strong"), Text(f" {step.key} ", "badge", step.key), Text(f" {step.advice}", "strong")]
    wordings = [[Text("▸ ", "accent"), Text(text), *advice] for text in (step.wordy, step.terse)]
    return [first_fit(width, *wordings, [Text("▸", "accent"), *advice])]


def _step(scene: Scene, setting: Setting) -> Step:
    if setting.paused:
        return Step("No new requests are sent, and those in flight may finish.", "Paused.", "space", "to go on.")
    chunked = bool(setting.simulator.get("chunked_prefill"))
    drops = _chunking_at_drops(scene)
    if True in drops:
        return Step(
            "In chunks, the long prompt's answer starts later, but the others only slow down.",
            "In chunks it starts later, but nobody stalls.",
            "?",
            "for more to try.",
        )
    if chunked:
        return Step(
            "The server now prefills in chunks, and decodes everyone's next token between them.",
            "Prefill now runs in small chunks.",
            "b",
            "for a long prompt.",
        )
    if drops:
        return Step(
            "The server prefills a long prompt in one step, and meanwhile every other stream stalls.",
            "Its prefill stalls every other stream.",
            "c",
            "for chunked prefill.",
        )
    return _load_step(scene, setting)


def _load_step(scene: Scene, setting: Setting) -> Step:
    limit = int(setting.simulator.get("batch_limit", 0))
    if setting.load > limit:
        return Step(
            f"Past the batch limit of {limit}, users queue: a far later start, for no more throughput.",
            f"Past {limit}, users only queue: TTFT soars.",
            "b",
            "to add a long prompt.",
        )
    if setting.load == limit:
        return Step(
            f"{limit} requests are now running, which is the server's batch limit.",
            f"The batch is now full, at {limit} requests.",
            "]",
            "to overfill it.",
        )
    if scene.snapshot.levels and setting.load > scene.snapshot.levels[0].setting.load:
        return Step(
            "The trade-off: total throughput rises, but each user's stream gets slower.",
            "More throughput, but each user is slower.",
            "]",
            "to double again.",
        )
    return Step(
        "The server processes a prompt (prefill), then generates token by token (decode).",
        "Users wait (TTFT), then tokens stream (ITL).",
        "]",
        "to double the load.",
    )


def _chunking_at_drops(scene: Scene) -> set[bool]:
    """Whether prefill was chunked, for each long prompt so far."""
    levels = scene.snapshot.levels
    drops_s = [mark.at_s for mark in scene.snapshot.timeline.marks if mark.kind == "long_prompt"]
    during = (next((level for level in reversed(levels) if level.start_s <= at_s), None) for at_s in drops_s)
    return {bool(level and level.setting.simulator.get("chunked_prefill")) for level in during}
