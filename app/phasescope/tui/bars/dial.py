"""The load, what is in flight, and how far the level has come. In a replay, the place in the recording too."""

from phasescope.analysis.fold.levels import workload_of
from phasescope.display import clock, number, plain
from phasescope.profile.model import Setting
from phasescope.session.control import Position
from phasescope.tui.draw.text import Line, Span, apart, joined, leading, width_of
from phasescope.tui.scene import Scene


def lines(scene: Scene, width: int) -> list[Line]:
    snapshot = scene.snapshot
    flight = [
        [Span(f"{snapshot.waiting:>3,}", "prefill-strong"), Span(" waiting", "muted")],
        [Span(f"{snapshot.streaming:>3,}", "decode-strong"), Span(" streaming", "muted")],
    ]
    dial = _dial(scene)
    left = leading(width, [dial, *flight], " ") or dial
    room = width - width_of(left) - 2
    right = leading(room, [_progress(scene), _lengths(scene, wordy=width >= 118)], " · ")
    row = apart(left, right, width)
    return [_playhead(scene, scene.position, width), row] if scene.position else [row]


def _dial(scene: Scene) -> Line:
    if scene.setting is None:
        return [Span("starting", "muted")]
    if scene.setting.paused:
        knob = Span(" PAUSED ", "badge-warning", "space")
        load = Setting(scene.setting.concurrency, scene.setting.rate, scene.setting.speed)
        return [knob, Span(f" {load.label()}", "muted")] if load.load else [knob]
    if not scene.live:
        return [Span(scene.setting.label(), "accent-strong")]
    knob = Span(f" {scene.setting.label()} ", "badge", "n")
    return [Span("◀ ", "key", "minus"), knob, Span(" ▶", "key", "plus")]


def _lengths(scene: Scene, *, wordy: bool) -> Line:
    """As really sent, beside the scale that was asked for."""
    figures = scene.snapshot.current.figures if scene.snapshot.current else None
    setting = scene.setting or Setting()
    # In a young level only the short answers have ended, so the whole run's mean is truer while it applies.
    if all(workload_of(level.setting) == workload_of(setting) for level in scene.snapshot.levels):
        figures = scene.snapshot.workload.figures
    sides = (
        ("prompt" if wordy else "in", figures and figures.input_length, setting.input_scale),
        ("answer" if wordy else "out", figures and figures.output_length, setting.output_scale),
    )
    parts = []
    for name, lengths, scale in sides:
        part = [Span(f"{name} ", "muted"), Span(f"{lengths.mean:,.0f}" if lengths else number(None))]
        if scale != 1:
            part.append(Span(f" ×{scale:g}" if scale > 1 else f" ×1/{1 / scale:.4g}", "accent"))
        parts.append(part)
    return [*joined(parts, " · " if wordy else " "), *([Span(" tokens", "muted")] if wordy else [])]


def _progress(scene: Scene) -> Line:
    level = scene.level
    if scene.snapshot.warming_up:
        return [Span("warming up", "warning")]
    if level is None or (scene.setting and scene.setting.paused):
        return []
    if level.settled and (not scene.live or scene.setting == scene.snapshot.setting):
        return [Span("settled", "muted")]
    return [Span("not settled" if scene.snapshot.finished else "settling", "warning")]


def _playhead(scene: Scene, position: Position, width: int) -> Line:
    state = "end" if position.at_s >= position.length_s else "paused" if position.paused else f"▶ {position.speed:g}×"
    left = [Span(f" {state} ".center(10), "badge", "space"), Span(f" {clock(position.at_s)} ")]
    name = plain(scene.status.recording.name, 30) if scene.status.recording and width >= 100 else ""
    right = [Span(f" {clock(position.length_s)}  {name}".rstrip(), "muted")]
    cells = width - width_of(left) - width_of(right)
    if cells < 3:
        return left
    at = min(int(cells * position.at_s / (position.length_s or 1)), cells - 1)
    played, rest = Span("━" * at, "accent", "left"), Span("─" * (cells - at - 1), "faint", "right")
    return [*left, played, Span("●", "accent-strong"), rest, *right]
