"""The dial's arithmetic: a setting in, a setting out, always within the limits.

What is typed may be wrong: those functions raise a ValueError that shows a right example.
"""

import math

from msgspec.structs import replace

from phasescope.profile import values
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting
from phasescope.profile.spelling import shown

MIN_PACE = 0.01  # of a rate or a speed
MAX_SPEED = 10_000
MAX_SCALE = 1024
SINGLE_STEPS_UP_TO_USERS = 50


def stepped(setting: Setting, direction: int) -> Setting:
    """One notch up (1) or down (-1): one user in a small load, else the next round number, 4 to 10% away."""
    load = setting.load
    if not setting.open_loop and load + direction <= SINGLE_STEPS_UP_TO_USERS:
        return _with_load(setting, load + direction)
    # Just beside the load, so that a step down from 100 has the size of the steps below 100.
    beside = load * (1 + direction * 1e-9)
    decade = 10 ** math.floor(math.log10(beside))
    if beside < 2 * decade:
        notch = 0.1 * decade
    elif beside < 5 * decade:
        notch = 0.2 * decade
    else:
        notch = 0.5 * decade
    if direction > 0:
        return _with_load(setting, (math.floor(beside / notch) + 1) * notch)
    return _with_load(setting, (math.ceil(beside / notch) - 1) * notch)


def doubled(setting: Setting) -> Setting:
    return _with_load(setting, setting.load * 2)


def halved(setting: Setting) -> Setting:
    return _with_load(setting, setting.load / 2)


def typed(setting: Setting, text: str) -> Setting:
    """The number is in the dial's present unit."""
    if setting.speed is not None:
        speed = values.positive_number(text)
        if speed > MAX_SPEED:
            raise ValueError(f"{shown(text)} is past the limit of {MAX_SPEED:,}×; write a number such as 2 or 0.5")
        return replace(setting, speed=speed)
    if setting.rate is not None:
        return replace(setting, rate=values.rate(text))
    return replace(setting, concurrency=values.users(text))


def other_loop(setting: Setting, *, requests_s: float | None, in_flight: int, has_trace: bool = False) -> Setting:
    """Users in place of a rate, or the reverse, at about the load that was measured."""
    if setting.speed is not None:
        raise ValueError("A trace sets its own arrivals; the dial changes its speed")
    if has_trace:
        raise ValueError("Users play this trace; for its own arrival times, run it without --users")
    if setting.rate is not None:
        return replace(setting, rate=None, concurrency=min(max(in_flight, 1), setting.concurrency or MAX_USERS))
    rate = float(f"{requests_s or 1:.2g}")
    return replace(setting, concurrency=None, rate=min(max(rate, MIN_PACE), MAX_RATE))


def scaled_lengths(setting: Setting, *, prompts: float = 1, answers: float = 1) -> Setting:
    return replace(
        setting,
        input_scale=_moved(setting.input_scale, setting.input_scale * prompts, 1 / MAX_SCALE, MAX_SCALE),
        output_scale=_moved(setting.output_scale, setting.output_scale * answers, 1 / MAX_SCALE, MAX_SCALE),
    )


def remixed(setting: Setting, weights: dict[str, float], text: str) -> Setting:
    """From text such as "chat=9, rag=1". A class that it does not name keeps its weight in `weights`."""
    mix = dict(weights)
    for part in filter(str.strip, text.split(",")):
        name, _, weight = (piece.strip() for piece in part.rpartition("="))
        if name not in mix:
            raise ValueError(f"{shown(part.strip())} does not weigh a class; write {mix_text(weights)}")
        mix[name] = values.weight(weight)
    if not any(mix.values()):
        raise ValueError("every weight is 0, so nothing would be sent; give one class a weight above 0")
    if mix == weights:
        return setting
    return replace(setting, mix=mix)


def mix_text(weights: dict[str, float]) -> str:
    return ", ".join(f"{name}={weight:g}" for name, weight in weights.items())


def _with_load(setting: Setting, load: float) -> Setting:
    pace = float(f"{load:.9g}")
    if setting.speed is not None:
        return replace(setting, speed=_moved(setting.speed, pace, MIN_PACE, MAX_SPEED))
    if setting.rate is not None:
        return replace(setting, rate=_moved(setting.rate, pace, MIN_PACE, MAX_RATE))
    return replace(setting, concurrency=min(max(int(pace), 1), MAX_USERS))


def _moved(old: float, new: float, least: float, most: float) -> float:
    """A profile may start outside the dial's range, and a key must not then move it the wrong way."""
    return min(max(new, min(least, old)), max(most, old))
