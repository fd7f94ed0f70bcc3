"""One line that walks a newcomer through the demo, by what has happened so far."""

from typing import NamedTuple

from phasescope.events import LONG_PROMPT_USER
from phasescope.profile.model import Setting
from phasescope.servers.simulator import SLOW_REPLICA
from phasescope.simulator.fleet import worker_name
from phasescope.tui.draw.text import Line, Text, first_fit
from phasescope.tui.scene import Scene

_WATCH_S = 20  # by then a slow replica is named, unless the load is too light to show it


class Step(NamedTuple):
    wordy: str
    terse: str  # with the advice, it fits 80 columns
    key: str  # empty while there is only something to watch
    advice: str


def lines(scene: Scene, width: int) -> list[Line]:
    setting = scene.setting
    if not (scene.live and setting and setting.simulator) or setting.open_loop or scene.status.schedule_step:
        return []
    if any(row.user == LONG_PROMPT_USER and row.last_s is None and not row.outcome for row in scene.snapshot.streams):
        watch = Text("Watch the other rows when the server gets to the long prompt on top.", "strong")
        return [[Text("▸ ", "accent"), watch]]
    step = _step(scene, setting)
    if not step.key:
        return [first_fit(width, *([Text("▸ ", "accent"), Text(text, "strong")] for text in (step.wordy, step.terse)))]
    advice = [Text(" Press ", "strong"), Text(f" {step.key} ", "badge", step.key), Text(f" {step.advice}", "strong")]
    wordings = [[Text("▸ ", "accent"), Text(text), *advice] for text in (step.wordy, step.terse)]
    return [first_fit(width, *wordings, [Text("▸", "accent"), *advice])]


def _step(scene: Scene, setting: Setting) -> Step:
    if setting.paused:
        return Step("No new requests are sent, and those in flight may finish.", "Paused.", "space", "to go on.")
    if scene.simulates_a_fleet:
        return _fleet_step(scene, setting)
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


def _fleet_step(scene: Scene, setting: Setting) -> Step:
    switches = setting.simulator
    earlier = [level.setting.simulator for level in scene.snapshot.levels]
    untouched = all(each == switches for each in earlier)
    if untouched and scene.choices.view != "fleet":
        return Step(
            "A router spreads these users over several replicas of the server.",
            "Several replicas share these users.",
            scene.fleet_key,
            "to see each one.",
        )
    if switches[SLOW_REPLICA]:
        return _slow_replica_step(scene, worker_name(int(switches[SLOW_REPLICA]) - 1), str(switches["routing"]))
    if switches["prefill_workers"]:
        return _pools_step(scene, setting)
    if any(each.get("prefill_workers") for each in earlier):
        return Step(
            "The workers are undivided again. Every change that you made is a row of view 3.",
            "The workers are undivided again.",
            "3",
            "to compare your changes.",
        )
    if any(each.get(SLOW_REPLICA) for each in earlier):
        return Step(
            "On each replica, prefill stalls the streams. Workers that only prefill would spare the others that.",
            "Each replica's prefill stalls its streams.",
            "P",
            "for a prefill pool.",
        )
    return Step(
        "The replicas are alike, so their rows are too. In production, one often is not.",
        "The replicas are alike, so their rows are too.",
        "S",
        "to slow one.",
    )


def _slow_replica_step(scene: Scene, name: str, routing: str) -> Step:
    found = scene.fleet and name in scene.fleet.outliers
    if not found and scene.level and (scene.level.duration_s or 0) < _WATCH_S:
        wordy = f"{name} is three times as slow. Watch its row: the verdict needs a few of its answers to end."
        return Step(wordy, f"Watch {name}. The verdict needs a few of its answers to end.", "", "")
    if routing in ("round_robin", "random"):
        return Step(
            f"{name} is three times as slow, yet the router gives it an equal share, so users pile up there.",
            f"Users pile up on slow {name}.",
            "R",
            "to change the routing.",
        )
    return Step(
        f"The router now sends {name} fewer requests, but each of them is still slow.",
        f"{name} gets fewer, but they are still slow.",
        "S",
        "to mend it.",
    )


def _pools_step(scene: Scene, setting: Setting) -> Step:
    problem = scene.fleet.problem if scene.fleet else None
    if problem == "prefill_pool" and setting.simulator["replicas"] != 1:
        return Step(
            "Prompts now queue for the prefill pool, which is too small for this load.",
            "Prompts queue for the prefill pool.",
            "P",
            "to give it a worker.",
        )
    if problem == "decode_pool":
        return Step(
            "The decode pool is now too small for this load.",
            "The decode pool is too small.",
            "D",
            "to move a worker back.",
        )
    if problem:
        return Step("This load is too much for this fleet.", "This load is too much.", "[", "to halve it.")
    return Step(
        "Prefill no longer stalls the streams, but each pool can now run out by itself.",
        "No stalls now, but either pool can run out.",
        "]",
        "to double the load.",
    )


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
