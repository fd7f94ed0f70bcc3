"""What is being tested, and for how long, and whether anything is wrong."""

from phasescope.display import clock, counted, plain
from phasescope.tui.draw.text import Line, Span, apart, first_fit, joined, width_of
from phasescope.tui.scene import Scene


def lines(scene: Scene, width: int) -> list[Line]:
    info = scene.snapshot.info
    target = info.profile.target
    name = [Span("phase", "prefill-strong"), Span("scope", "decode-strong")]
    badge = [Span(" SIMULATED ", "badge")] if scene.snapshot.simulated else []
    model = [Span(plain(target.model or ""), "strong")]
    host = plain(target.url or "").split("://")[-1].split("/")[0]
    where = [*model, Span(f" @ {host}", "muted")] if host else model
    server = [Span(plain(info.server), "muted")] if info.server and not badge else []
    profile = [Span(plain(info.profile.name))] if info.profile.name else []
    status = joined([_trouble(scene, wordy=width >= 70), _state(scene) if width >= 60 else []])
    left = first_fit(
        width - width_of(status) - 2,
        joined([name, badge, joined([where, server, profile], " · ")]),
        joined([name, badge, joined([model, profile], " · ")]),
        joined([name, badge, model]),
        joined([badge, model]),
    )
    return [apart(left, status, width)]


def _trouble(scene: Scene, *, wordy: bool) -> Line:
    badges = (
        (scene.snapshot.requests.failed, "error", "✗", "badge-bad"),
        (len(scene.snapshot.warnings), "warning", "!", "badge-warning"),
    )
    return joined(
        (
            [Span(f" {counted(count, noun)} " if wordy else f"{sign}{count}", ink, "5")]
            for count, noun, sign, ink in badges
            if count
        ),
        " ",
    )


def _state(scene: Scene) -> Line:
    status, elapsed = scene.status, [Span(clock(scene.snapshot.now_s))]
    if scene.position:
        return [Span("REPLAY", "accent-strong")]
    if status.over:
        return [Span("STOPPED ", "bad"), *elapsed]
    return [Span("● REC ", "bad"), *elapsed] if status.recording else elapsed
