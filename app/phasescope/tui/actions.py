"""What the keys do to a live run, to a replay, and to what is shown. An action may return a question to ask."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.pacing import dial as arithmetic
from phasescope.profile import values
from phasescope.profile.model import SLO_NAMES, Setting, Slo, SwitchValues
from phasescope.servers.simulator import SLOW_REPLICA, with_worker_moved
from phasescope.session.control import Dial, Player
from phasescope.simulator.fleet import worker_name
from phasescope.tui.state import Question, ScreenState

DialAction = Callable[[ScreenState, Dial], Question | None]


MIN_SPEED = 0.25
MAX_SPEED = 64
ROUTINGS = ("round_robin", "least_loaded", "cache_aware", "random")  # the second is the coach's cure for the first

PlayerAction = Callable[[ScreenState, Player], None]


def turning(move: Callable[[Setting], Setting]) -> DialAction:
    return lambda _, dial: _turn(dial, move(dial.setting()))


def scaling(*, prompts: float = 1, answers: float = 1) -> DialAction:
    return turning(lambda setting: arithmetic.scaled_lengths(setting, prompts=prompts, answers=answers))


def pause(_: ScreenState, dial: Dial) -> None:
    setting = dial.setting()
    if not setting.load:  # a profile's pause need not name one
        levels = dial.snapshot().levels
        last = levels[-1].setting if levels else Setting(concurrency=1)
        setting = replace(setting, concurrency=last.concurrency, rate=last.rate, speed=last.speed)
    dial.turn(replace(setting, paused=not setting.paused))


def type_load(_: ScreenState, dial: Dial) -> Question:
    setting = dial.setting()
    title = "Users"
    hint = "Each sends its next request when its answer ends."
    if setting.speed is not None:
        title = "Speed of the trace"
        hint = "2 sends it twice as fast as it was recorded."
    elif setting.rate is not None:
        title = "Requests a second"
        hint = "They arrive whether or not the server keeps up."

    def answer(text: str) -> None:
        _turn(dial, arithmetic.typed(dial.setting(), text))

    return Question(title, hint, f"{setting.load:g}", answer, numeric=True)


def switch_loop(state: ScreenState, dial: Dial) -> None:
    snapshot = dial.snapshot()
    requests_s = snapshot.levels[-1].throughput.requests_s if snapshot.levels else None
    in_flight = snapshot.waiting + snapshot.streaming
    has_trace = bool(snapshot.info.profile.trace)
    setting = arithmetic.other_loop(dial.setting(), requests_s=requests_s, in_flight=in_flight, has_trace=has_trace)
    dial.turn(setting)
    if setting.open_loop:
        state.reply("Open loop: requests now arrive at a rate, whether or not the server keeps up.")
    else:
        state.reply("Closed loop: each user now sends again when its answer ends.")


def drop_long_prompt(state: ScreenState, dial: Dial) -> None:
    state.reply(f"Sent one prompt of {dial.drop_long_prompt():,} tokens.")
    if dial.snapshot().simulated and state.choices.view == "live":
        state.choose(view="streams", helping=False)  # where the coach points next


def mark(state: ScreenState, dial: Dial) -> None:
    dial.mark()
    state.reply("A new level begins here, with the same setting.")


def sweep(state: ScreenState, dial: Dial) -> None:
    dial.sweep()
    state.reply("Sweeping: the load doubles until throughput stops rising. Change the load to take over.")


def search(state: ScreenState, dial: Dial) -> Question | None:
    if _slo(dial).is_set:
        dial.search()
        state.reply("Searching for the highest load that meets the SLO. Change the load to take over.")
        return None

    def answer(text: str) -> None:
        _set_slo(dial, text)
        search(state, dial)

    return Question("Search for the highest load within this SLO", _SLO_HINT, _SLO_EXAMPLE, answer)


def edit_slo(_: ScreenState, dial: Dial) -> Question:
    hint = f"{_SLO_HINT} Leave it empty for none."
    return Question("SLO", hint, values.typed_slo(_slo(dial)) or _SLO_EXAMPLE, lambda text: _set_slo(dial, text))


def edit_mix(state: ScreenState, dial: Dial) -> Question:
    weights = _weights(state)
    return Question(
        "Mix of classes",
        "Each class's weight among new requests. 0 leaves it out.",
        arithmetic.mix_text(weights),
        lambda text: _turn(dial, arithmetic.remixed(dial.setting(), weights, text)),
    )


def save(state: ScreenState, dial: Dial) -> None:
    path = dial.save_profile()
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    state.reply(f"Saved the profile as {path}", "good")


def flipping(switch: str) -> DialAction:
    return lambda _, dial: _set_switch(dial, switch, not _switch(dial, switch))


def asking(switch: str, title: str, least: int, most: int) -> DialAction:
    hint = f"From {least:,} to {most:,}."

    def answer(dial: Dial, text: str) -> None:
        value = values.count(text)
        if not least <= value <= most:
            raise ValueError(f"{value:,} is out of range. {hint}")
        _set_switch(dial, switch, value)

    return lambda _, dial: Question(title, hint, str(_switch(dial, switch)), partial(answer, dial), numeric=True)


def slow_a_replica(state: ScreenState, dial: Dial) -> None:
    """The one that the viewer has selected, or else the second. While one is slow, it mends that."""
    switches = _fleet_switches(dial)
    workers = int(switches["replicas"]) + int(switches["prefill_workers"])
    chosen = (index + 1 for index in range(workers) if worker_name(index) == state.choices.replica)
    _set_switch(dial, SLOW_REPLICA, 0 if switches[SLOW_REPLICA] else next(chosen, min(2, workers)))


def next_routing(_: ScreenState, dial: Dial) -> None:
    place = ROUTINGS.index(str(_fleet_switches(dial)["routing"]))
    _set_switch(dial, "routing", ROUTINGS[(place + 1) % len(ROUTINGS)])


def moving_a_worker(*, to_prefill: bool) -> DialAction:
    def action(_: ScreenState, dial: Dial) -> None:
        _turn(dial, replace(dial.setting(), simulator=with_worker_moved(_fleet_switches(dial), to_prefill)))

    return action


def _fleet_switches(dial: Dial) -> SwitchValues:
    if SLOW_REPLICA not in dial.setting().simulator:
        raise ValueError("That key changes a simulated fleet. `phasescope demo --replicas 4` has one.")
    return dial.setting().simulator


_SLO_HINT = f"Limits from {', '.join(SLO_NAMES)}."
_SLO_EXAMPLE = "ttft=1s,tpot=100ms"


def _weights(state: ScreenState) -> dict[str, float]:
    if not state.scene().has_mix:
        raise ValueError("This workload has one class. The bundled profile `mixed` has more.")
    return state.scene().weights


def _turn(dial: Dial, setting: Setting) -> None:
    if setting != dial.setting():
        dial.turn(setting)


def _slo(dial: Dial) -> Slo:
    return dial.setting().slo or dial.snapshot().info.profile.slo


def _set_slo(dial: Dial, text: str) -> None:
    slo = replace(values.slo_limits(text), attainment=_slo(dial).attainment)
    if slo != _slo(dial):
        dial.turn(replace(dial.setting(), slo=slo))


def _switch(dial: Dial, switch: str) -> bool | int | str:
    if switch not in dial.setting().simulator:
        raise ValueError("That key is a switch of the simulator. `phasescope demo` has them.")
    return dial.setting().simulator[switch]


def _set_switch(dial: Dial, switch: str, value: bool | int | str) -> None:
    setting = dial.setting()
    _turn(dial, replace(setting, simulator=setting.simulator | {switch: value}))


def play_or_pause(_: ScreenState, player: Player) -> None:
    position = player.position()
    if position.paused and position.at_s >= position.length_s:
        player.seek(0)
    player.play(paused=not position.paused, speed=position.speed)


def speeding(factor: float) -> PlayerAction:
    def action(_: ScreenState, player: Player) -> None:
        position = player.position()
        player.play(paused=position.paused, speed=min(max(position.speed * factor, MIN_SPEED), MAX_SPEED))

    return action


def seeking(by_s: float) -> PlayerAction:
    def action(_: ScreenState, player: Player) -> None:
        position = player.position()
        player.seek(min(max(position.at_s + by_s, 0), position.length_s))

    return action


def jumping(levels: int) -> PlayerAction:
    return lambda _, player: player.jump(levels)


def pin(state: ScreenState) -> None:
    scene = state.scene()
    levels = scene.snapshot.levels
    if not levels:
        raise ValueError("There is no level to pin yet.")
    in_table = state.choices.view == "levels"
    index = scene.selected if in_table else len(levels) - 1
    pinned = state.choices.view_options.pinned
    if pinned == index or (pinned is not None and not in_table):
        state.look(pinned=None)
        state.reply("Unpinned.")
    else:
        state.look(pinned=index)
        state.reply(f"Pinned {levels[index].label}: other levels are now compared with it.")


def narrow(state: ScreenState) -> None:
    state.look(recent=not state.choices.view_options.recent)
    if state.choices.view_options.recent:
        state.reply(f"The panels cover the last {RECENT_S} s.")
    else:
        state.reply("The panels cover the whole level.")


def switch_axis(state: ScreenState) -> None:
    state.choose(trade_off=state.choices.trade_off + 1)


def next_class(state: ScreenState) -> None:
    names = [None, *_weights(state)]
    state.look(class_name=names[(names.index(state.choices.view_options.class_name) + 1) % len(names)])


def toggle_help(state: ScreenState) -> None:
    state.choose(helping=not state.choices.helping)


def back(state: ScreenState) -> None:
    if state.choices.helping:
        state.choose(helping=False)
    else:
        state.choose(view="live")


def select_replica(state: ScreenState, index: int) -> None:
    if fleet := state.scene().fleet:
        replica = fleet.replicas[min(max(index, 0), len(fleet.replicas) - 1)]
        state.choose(replica=replica.name, role=replica.role)


def select(state: ScreenState, index: int) -> None:
    """Selecting the newest level goes back to following it."""
    newest = len(state.scene().snapshot.levels) - 1
    state.choose(selected=max(index, 0) if index < newest else None)
