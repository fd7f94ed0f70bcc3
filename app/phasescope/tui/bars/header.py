"""The rows above every view: what is being tested, the tabs, and whatever must not be missed."""

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.display import clock, counted, plain
from phasescope.tui.draw.text import Line, Text, apart, first_fit, in_whole_clauses, joined, leading, width_of, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.views import VIEWS, views_in

FRESH_S = 15  # how long an error stays in sight
_MISLEADING_WITHOUT = ("client_lag", "no_start_times")  # warnings that what is on screen is not the server's doing
_ERRORS_KEY = str([view.name for view in VIEWS].index("errors") + 1)


def title(scene: Scene, width: int) -> list[Line]:
    info = scene.snapshot.info
    target = info.profile.target
    name = [Text("phase", "prefill-strong"), Text("scope", "decode-strong")]
    model = [Text(plain(target.model or ""), "strong")]
    host = plain(target.url or "").split("://")[-1].split("/")[0]
    if target.more_urls:
        host += f" +{len(target.more_urls)}"
    where = [*model, Text(f" @ {host}" if target.model else host, "muted")] if host else model
    badge = []
    server = []
    if scene.snapshot.simulated or (scene.status.tuning and scene.status.tuning.outcome.simulated):
        badge = [Text(" SIMULATED ", "badge")]
    elif info.server:
        server = [Text(plain(info.server), "muted")]
    run_name = info.label or info.profile.name
    profile = [Text(plain(run_name))] if run_name else []
    if info.source:
        badge = joined([badge, [Text(f" from {plain(info.source.tool, 30)} ", "badge")]], " ")
    status = _counts(scene, wordy=width >= 70)
    if width >= 60:
        status = joined([status, _state(scene)])
    left = first_fit(
        width - width_of(status) - 2,
        joined([name, badge, joined([where, server, profile], " · ")]),
        joined([name, badge, joined([model, profile], " · ")]),
        joined([name, badge, model]),
        joined([badge, model]),
    )
    return [apart(left, status, width)]


def _counts(scene: Scene, *, wordy: bool) -> Line:
    badges = []
    for count, noun, sign, ink in (
        (scene.snapshot.requests.failed, "error", "✗", "badge-bad"),
        (len(scene.snapshot.warnings), "warning", "!", "badge-warning"),
    ):
        if count:
            text = f" {counted(count, noun)} " if wordy else f"{sign}{count}"
            badges.append([Text(text, ink, _ERRORS_KEY)])
    return joined(badges, " ")


def _state(scene: Scene) -> Line:
    elapsed = Text(clock(scene.snapshot.now_s))
    if scene.position:
        return [Text("REPLAY", "accent-strong")]
    if scene.status.over:
        return [Text("STOPPED ", "bad"), elapsed]
    if scene.status.recording:
        return [Text("● REC ", "bad"), elapsed]
    return [elapsed]


def tabs(scene: Scene, width: int) -> list[Line]:
    filters = _filters(scene)
    views = views_in(scene)
    for wording, gap in (("{} ", " "), ("{} ", ""), ("{}", ""), ("", "")):
        row = joined((_tab(scene, digit, view.name, wording) for digit, view in enumerate(views, 1)), gap)
        if width_of(row) + width_of(joined(filters, " ")) + bool(filters) <= width:
            break
    return [apart(row, leading(width - width_of(row) - 1, filters, " "), width)]


def _tab(scene: Scene, digit: int, name: str, wording: str) -> Line:
    key = str(digit)
    if name == scene.choices.view and not scene.choices.helping:
        return [Text(f" {digit} {name.title()} ", "tab", key)]
    return [Text(f" {digit} ", "key", key), Text(wording.format(name.title()), "muted", key)]


def _filters(scene: Scene) -> list[Line]:
    """Whatever narrows what the views show."""
    options = scene.choices.view_options
    badges = []
    if options.class_name is not None:
        badges.append([Text(f" only {plain(options.class_name, 16)} ", "badge", "v")])
    if options.recent:
        badges.append([Text(f" last {RECENT_S} s ", "badge", "t")])
    if options.pinned is not None:
        badges.append([Text(f" pinned #{options.pinned + 1} ", "badge", "p")])
    return badges


def alerts(scene: Scene, width: int) -> list[Line]:
    """A failure, fresh errors, and the schedule or search that is setting the load."""
    if scene.status.failure is not None:
        text = [Text(plain(scene.status.failure), "bad"), Text(" What was measured is kept; q quits.")]
        return wrapped(text, width, label=[Text(" STOPPED ", "badge-bad"), Text(" ")], most=3)
    return [*_trouble(scene, width), *_schedule(scene, width)]


def _trouble(scene: Scene, width: int) -> list[Line]:
    snapshot = scene.snapshot
    if scene.choices.view == "errors":
        return []
    error = max(snapshot.errors, key=lambda group: group.last_s, default=None)
    if error and (snapshot.now_s - error.last_s < FRESH_S or not snapshot.requests.ok):
        kind = Text(f"✗ {plain(error.kind)}: ", "bad", _ERRORS_KEY)
        return wrapped([kind, Text(plain(error.message), "text", _ERRORS_KEY)], width, most=2)
    for warning in snapshot.warnings:
        if warning.kind in _MISLEADING_WITHOUT:
            return in_whole_clauses([Text(f"! {plain(warning.message)}", "warning", _ERRORS_KEY)], width, rows=2)
    return []


def _schedule(scene: Scene, width: int) -> list[Line]:
    status = scene.status
    search = scene.snapshot.search
    name = status.schedule_step
    if search and search.message and (search.done or name or not scene.live):
        text = [Text(plain(name or "search"), "accent-strong"), Text(" · ", "faint"), Text(plain(search.message))]
        return wrapped(text, width, label=[Text("▸ ", "accent")], most=3)
    if not name:
        return []
    line = [Text("▸ ", "accent"), Text(plain(name), "accent-strong")]
    if status.tuning and status.tuning.detail:
        line += [Text(" · ", "faint"), Text(status.tuning.detail, "muted")]
    if status.remaining_s is not None:
        line += [Text(" · ", "faint"), Text(f"{clock(status.remaining_s)} left", "muted")]
    return [line]
