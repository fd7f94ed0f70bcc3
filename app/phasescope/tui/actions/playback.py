"""Actions on a recording that is being played."""

from collections.abc import Callable

from phasescope.session.control import Player
from phasescope.tui.state import ScreenState

MIN_SPEED = 0.25
MAX_SPEED = 64
SEEK_S = 5

Action = Callable[[ScreenState, Player], None]


def pause(_: ScreenState, player: Player) -> None:
    position = player.position()
    if position.paused and position.at_s >= position.length_s:
        player.seek(0)
    player.play(paused=not position.paused, speed=position.speed)


def speeding(factor: float) -> Action:
    def action(_: ScreenState, player: Player) -> None:
        position = player.position()
        player.play(paused=position.paused, speed=min(max(position.speed * factor, MIN_SPEED), MAX_SPEED))

    return action


def seeking(by_s: float) -> Action:
    def action(_: ScreenState, player: Player) -> None:
        position = player.position()
        player.seek(min(max(position.at_s + by_s, 0), position.length_s))

    return action


def jumping(levels: int) -> Action:
    return lambda _, player: player.jump(levels)
