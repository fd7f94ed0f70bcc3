"""The load, what is in flight, and how far the level has come. In a replay, the place in the recording too."""

from phasescope.analysis.figures.capacity import think_time_text
from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.fold.levels import workload_of
from phasescope.analysis.sentences import cached_note
from phasescope.display import DASH, clock, plain
from phasescope.profile.model import Setting
from phasescope.session.control import Position
from phasescope.tui.draw.text import Line, Text, apart, joined, leading, width_of
from phasescope.tui.scene import Scene


def lines(scene: Scene, width: int) -> list[Line]:
    snapshot = scene.snapshot
    flight = [
        [Text(f"{snapshot.waiting:>3,}", "prefill-strong"), Text(" waiting", "muted")],
        [Text(f"{snapshot.streaming:>3,}", "decode-strong"), Text(" streaming", "muted")],
    ]
    if scene.metrics and scene.metrics.is_shared:
        flight.append([Text(f" +{scene.metrics.other_requests:,.1f}", "warning"), Text(" others'", "muted")])
    dial = _dial(scene)
    left = leading(width, [dial, *flight], " ") or dial
    room = width - width_of(left) - 2
    progress = _progress(scene)
    wordings = [joined([progress, lengths], " · ") for lengths in _lengths(scene)]
    right = next((line for line in (*wordings, progress) if width_of(line) <= room), [])
    row = apart(left, right, width)
    if scene.position:
        return [_playhead(scene, scene.position, width), row]
    return [row]


def _dial(scene: Scene) -> Line:
    if scene.setting is None:
        return [Text("starting", "muted")]
    if scene.setting.paused:
        knob = Text(" PAUSED ", "badge-warning", "space")
        load = Setting(scene.setting.concurrency, scene.setting.rate, scene.setting.speed)
        if not load.load:
            return [knob]
        return [knob, Text(f" {load.label()}", "muted")]
    if not scene.live:
        return [Text(scene.setting.label(), "accent-strong")]
    knob = Text(f" {scene.setting.label()} ", "badge", "n")
    return [Text("◀ ", "key", "minus"), knob, Text(" ▶", "key", "plus")]


def _lengths(scene: Scene) -> list[Line]:
    """As really sent, beside the scale that was asked for. The longest wording comes first."""
    snapshot = scene.snapshot
    setting = scene.setting or Setting()
    # In a young level only the short answers have ended, so the whole run's mean is truer while it applies.
    figures = snapshot.workload.figures
    if snapshot.current and any(workload_of(level.setting) != workload_of(setting) for level in snapshot.levels):
        figures = snapshot.current.figures
    prompt = [Text("prompt ", "muted"), *_length(figures.input_length, setting.input_scale)]
    answer = [Text(", answer ", "muted"), *_length(figures.output_length, setting.output_scale)]
    unit = Text(" tokens", "muted")
    in_full = [Text("mean ", "muted"), *prompt, unit, Text(cached_note(figures, scene.metrics), "muted"), *answer, unit]
    wordings = [in_full, [*prompt, *answer, unit], [*prompt, *answer]]
    if not (figures.input_length or figures.output_length) and snapshot.info.profile.is_capture:
        return [[]]
    think_time = think_time_text(snapshot.info.profile)
    if not think_time or setting.open_loop:
        return wordings
    pause = [Text("think time: ", "muted"), Text(think_time)]
    return [*(joined([lengths, pause], " · ") for lengths in wordings), pause, *wordings]


def _length(lengths: Spread | None, scale: float) -> Line:
    line = [Text(f"{lengths.mean:,.0f}" if lengths else DASH)]
    if scale > 1:
        line.append(Text(f" (×{scale:g})", "accent"))
    elif scale < 1:
        line.append(Text(f" (×1/{1 / scale:.4g})", "accent"))
    return line


def _progress(scene: Scene) -> Line:
    level = scene.level
    if scene.snapshot.warming_up:
        return [Text("warming up", "warning")]
    if level is None or (scene.paused):
        return []
    if level.settled and (not scene.live or scene.setting == scene.snapshot.setting):
        return [Text("settled", "muted")]
    return [Text("not settled" if scene.snapshot.finished else "settling", "warning")]


def _playhead(scene: Scene, position: Position, width: int) -> Line:
    state = f"▶ {position.speed:g}×"
    if position.at_s >= position.length_s:
        state = "end"
    elif position.paused:
        state = "paused"
    left = [Text(f" {state} ".center(10), "badge", "space"), Text(f" {clock(position.at_s)} ")]
    name = ""
    if scene.status.recording and width >= 100:
        name = plain(scene.status.recording.name, 30)
    right = [Text(f" {clock(position.length_s)}  {name}".rstrip(), "muted")]
    cells = width - width_of(left) - width_of(right)
    if cells < 3:
        return left
    at = min(int(cells * position.at_s / (position.length_s or 1)), cells - 1)
    played = Text("━" * at, "accent", "left")
    rest = Text("─" * (cells - at - 1), "faint", "right")
    return [*left, played, Text("●", "accent-strong"), rest, *right]
