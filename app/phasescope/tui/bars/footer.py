"""The rows below every view: the simulator's switches, and the keys that matter most or the reply to the last one."""

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.display import plain
from phasescope.profile.model import SwitchValues
from phasescope.servers.simulator import SLOW_REPLICA
from phasescope.simulator.fleet import worker_name
from phasescope.tui.draw.text import Line, Text, apart, first_fit, joined, leading, width_of, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import hint

_OFF = Text("off")
_SWITCHES = (
    ("chunked_prefill", "c", "chunked prefill {}"),
    ("batch_limit", "B", "batch limit {}"),
    ("cache_tokens", "K", "KV cache {} tokens"),
    ("separate_workers", "d", "separate prefill workers {}"),
)


def switches(scene: Scene, width: int) -> list[Line]:
    if scene.status.tuning or not (scene.setting and scene.setting.simulator):
        return []
    values = scene.setting.simulator
    fleet = _fleet_switches(scene, values) if scene.simulates_a_fleet else []
    parts = {
        name: _switch(scene, key, wording, _switch_value(values[name]))
        for name, key, wording in _SWITCHES
        if name in values and not (fleet and name == "separate_workers" and not values[name])
    }
    title = Text("Simulated fleet" if fleet else "Simulated server", "muted")
    everything = joined([[title], *fleet, *parts.values()], "   ")
    turned_on_first = sorted(parts, key=lambda name: values[name] is not True)
    return [first_fit(width, everything, leading(width, [*fleet, *(parts[name] for name in turned_on_first)]))]


def _fleet_switches(scene: Scene, values: SwitchValues) -> list[Line]:
    slow = int(values[SLOW_REPLICA])
    prefill = _switch(scene, "P", "{} prefill", _switch_value(values["prefill_workers"]))
    decode = _switch(scene, "D", "{} decode", _switch_value(values["replicas"]))
    return [
        _switch(scene, "S", "slow: {}", Text(worker_name(slow - 1), "accent-strong") if slow else Text("none")),
        _switch(scene, "R", "{}", Text(plain(str(values["routing"])).replace("_", "-"))),
        joined([prefill, decode], " + ") if values["prefill_workers"] else _switch(scene, "P", "prefill pool {}", _OFF),
    ]


def _switch(scene: Scene, key: str, wording: str, value: Text) -> Line:
    before, after = (Text(text, "muted", key) for text in wording.split("{}"))
    button = [Text(f" [{key}]", "key", key)] if scene.live else []
    return [before, value._replace(target=key), after, *button]


def _switch_value(value: bool | int | str) -> Text:
    if value is True:
        return Text("ON", "accent-strong")
    if value is False:
        return _OFF
    return Text(f"{value:,}")


def hints(scene: Scene, width: int) -> list[Line]:
    if scene.reply:
        return wrapped([scene.reply], width, most=3)
    always = joined([hint("?", "close" if scene.choices.helping else "help"), hint("q", "quit")])
    gap = "   " if width >= 118 else "  "
    return [apart(leading(width - width_of(always) - 2, _hints(scene), gap), always, width)]


def _pair(one: str, other: str, meaning: str) -> Line:
    return [Text(one, "key", one), Text("/", "faint"), *hint(other, meaning)]


def _hints(scene: Scene) -> list[Line]:
    """The most useful first, since those that do not fit are left out."""
    filters = [hint("p", "pin level"), hint("t", f"last {RECENT_S} s")]
    classes = [hint("v", "one class")] * scene.has_mix
    if scene.position:
        pause = hint("space", "play" if scene.position.paused else "pause")
        seek = [Text("←", "key", "left"), Text("/", "faint"), *hint("→", "seek", "right")]
        return [pause, seek, _pair("[", "]", "level"), _pair("-", "+", "speed"), *classes, *filters]
    if scene.status.tuning:
        return [hint("1", "this trial"), hint("8", "all set-ups"), *classes, *filters]
    if scene.status.capturing:
        return [hint("t", f"last {RECENT_S} s")]
    if not scene.live:
        return [hint("s", "save"), *classes, *filters]
    return [
        _pair("-", "+", "load"),
        _pair("[", "]", "halve/double"),
        hint("b", "long prompt"),
        hint("space", "resume" if scene.paused else "pause"),
        hint("s", "save"),
        *classes,
        *[hint("x", "mix")] * scene.has_mix,
        _pair("i", "o", "longer prompts/answers"),
        hint("e", "set SLO"),
        hint("w", "sweep"),
        hint("f", "find limit"),
        *filters,
        hint("u", "users/rate"),
    ]
