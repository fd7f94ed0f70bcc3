"""The keys that matter most here, or the reply to the last one."""

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.tui.draw.text import Line, Span, apart, joined, leading, width_of, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import hint


def lines(scene: Scene, width: int) -> list[Line]:
    if scene.reply:
        return wrapped([scene.reply], width, most=3)
    always = joined([hint("?", "close" if scene.choices.helping else "help"), hint("q", "quit")])
    gap = "   " if width >= 118 else "  "
    return [apart(leading(width - width_of(always) - 2, _hints(scene), gap), always, width)]


def _pair(one: str, other: str, meaning: str) -> Line:
    return [Span(one, "key", one), Span("/", "faint"), *hint(other, meaning)]


def _hints(scene: Scene) -> list[Line]:
    looking = [hint("p", "pin"), hint("t", f"last {RECENT_S} s")]
    classes = [hint("v", "one class")] if len(scene.weights) > 1 else []
    if scene.position:
        pause = hint("space", "play" if scene.position.paused else "pause")
        seek = [Span("←", "key", "left"), Span("/", "faint"), *hint("→", "seek", "right")]
        return [pause, seek, _pair("[", "]", "level"), _pair("-", "+", "speed"), *classes, *looking]
    if not scene.live:
        return [hint("s", "save"), *classes, *looking]
    return [
        _pair("-", "+", "load"),
        _pair("[", "]", "halve/double"),
        hint("b", "long prompt"),
        hint("space", "resume" if scene.setting and scene.setting.paused else "pause"),
        hint("s", "save"),
        *classes,
        *([hint("x", "mix")] if classes else []),
        _pair("i", "o", "longer"),
        hint("e", "SLO"),
        hint("w", "sweep"),
        hint("f", "find limit"),
        *looking,
        hint("u", "users/rate"),
    ]
