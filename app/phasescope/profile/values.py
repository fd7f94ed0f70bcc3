"""Values as people type them, the same in a flag and in a profile.

Each parser raises a ValueError that says what is wrong and shows a right example. The caller adds where it stood.
"""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial

from phasescope.profile.model import LIMIT_NAMES, MAX_RATE, MAX_TOKENS, MAX_USERS, SLO_NAMES, Slo
from phasescope.profile.spelling import shown, suggestion

MAX_DURATION_S = 365 * 86_400
MAX_NUMBER = 10**12
MIN_NUMBER = Decimal("0.000001")
_MAX_VALUE_CHARS = 200  # longer than any real value, and short enough for the patterns below to stay quick

# No commas: "128,256" may be a list, and "1,500" a decimal.
_NUMBER = r"[0-9][0-9_]*(?:\.[0-9]*)?(?:e[+-]?[0-9]{1,3})?|\.[0-9]+"
_SECONDS_IN = {
    unit: Decimal(seconds)
    for seconds, units in {
        "0.001": "ms msec msecs millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for unit in units.split()
}
_DURATION_PART = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_DURATION_HINT = 'write a time such as "500ms", "30s" or "1m30s"'
# Above these, a limit with no unit was far more likely meant as milliseconds.
_LARGEST_BARE_LIMIT_S = {"ttft": 30, "first_answer": 120, "tpot": 2, "e2e": 300, "itl": 2, "stall": 10}
_GOODPUT_NAMES = {
    "e2el": "e2e",
    "request_latency": "e2e",
    "time_to_first_token": "ttft",
    "inter_token_latency": "tpot",  # aiperf's is a mean for each request
}


def duration_s(value: object) -> float:
    seconds = decimal(value)
    if seconds is None:
        text = normalized(value)
        parts = _DURATION_PART.findall(text)
        if not parts or _DURATION_PART.sub("", text) or any(unit not in _SECONDS_IN for _, unit in parts):
            raise ValueError(f"{shown(value)} is not a duration; {_DURATION_HINT}")
        seconds = sum((Decimal(amount) * _SECONDS_IN[unit] for amount, unit in parts), Decimal(0))
    if seconds < 0:
        raise ValueError(f"{shown(value)} is negative; {_DURATION_HINT}")
    if seconds > MAX_DURATION_S:
        raise ValueError(f"{shown(value)} is past the limit of 365 days; {_DURATION_HINT}")
    return round(float(seconds), 6)


def positive_duration_s(value: object) -> float:
    seconds = duration_s(value)
    if not seconds:
        raise ValueError(f"{shown(value)} is no time at all; {_DURATION_HINT}")
    return seconds


def whole(value: object, least: int, most: int, unit: str, hint: str) -> int:
    number = decimal(value, " ?k")
    if number is not None and normalized(value).endswith("k"):
        number *= 1000
    if number is None or number != number.to_integral_value():
        raise ValueError(f"{shown(value)} is not a whole number; {hint}")
    if number < least:
        raise ValueError(f"{shown(value)} is below {least}; {hint}")
    if number > most:
        raise ValueError(f"{shown(value)} is past the limit of {most:,}{unit}; {hint}")
    return int(number)


def whole_from(least: int, most: int, unit: str, example: str) -> Callable[[object], int]:
    return partial(whole, least=least, most=most, unit=unit, hint=f"write a number such as {example}")


token_count = whole_from(0, MAX_TOKENS, " tokens", '500 or "2k"')
users = whole_from(1, MAX_USERS, " users", "8")
count = whole_from(1, MAX_NUMBER, "", "100")
seed = whole_from(0, 2**63 - 1, "", "7")


def rate(value: object) -> float:
    """Requests a second."""
    number = decimal(value, r" ?(?:rps|qps|(?:req)?/s)")
    return _positive(value, number, MAX_RATE, " requests a second", "write requests a second, such as 5 or 0.5")


def positive_number(value: object) -> float:
    return _positive(value, decimal(value, " ?[x×]"), MAX_NUMBER, "", "write a number such as 2 or 0.5")


def weight(value: object) -> float:
    """Zero leaves a class out of the mix."""
    number = decimal(value)
    if number == 0:
        return 0
    return _positive(value, number, MAX_NUMBER, "", "write a number such as 9 or 0.5")


def share(value: object) -> float:
    """A bare number is a fraction up to 1, and a percentage above that."""
    number = decimal(value, " ?%")
    if number is None or not 0 <= number <= 100:
        raise ValueError(f'{shown(value)} is not a share from 0% to 100%; write "95%" or 0.95')
    if number > 1 or normalized(value).endswith("%"):
        number /= 100
    return float(number)


def error_share(value: object) -> float:
    if decimal(value) == 1:
        raise ValueError('1 with no unit means that every request may fail; write "1%"')
    try:
        return share(value)
    except ValueError:
        raise ValueError(f'{shown(value)} is not a share from 0% to 100%; write "1%" or 0.01') from None


def image_size(value: object) -> tuple[int, int]:
    hint = 'write the width and the height, as in "1024x768"'
    sides = re.split(" ?[x×*] ?", normalized(value))
    if len(sides) != 2:
        raise ValueError(f"{shown(value)} is not an image size; {hint}")
    width, height = (whole(side, 16, 8192, " pixels", hint) for side in sides)
    return width, height


def limit_ms(name: str, value: object) -> float:
    """One of an SLO's limits; `name` is among LIMIT_NAMES."""
    bare = decimal(value)
    if bare is not None and _LARGEST_BARE_LIMIT_S[name] < bare <= MAX_DURATION_S:
        raise ValueError(f'{bare:f} with no unit means {bare:f} seconds; write "{bare:f}ms", or "{bare:f}s" if meant')
    return round(positive_duration_s(value) * 1000, 3)


def slo_limits(value: object) -> Slo:
    """Empty text means no limits."""
    return _slo(named_values(value, "write limits such as ttft=500ms,tpot=50ms"), limit_ms)


def goodput_limits(value: object) -> Slo:
    """Limits as `vllm bench serve` and aiperf take them, where a bare number is milliseconds."""
    pairs = named_values(value, "write milliseconds, such as ttft:500 tpot:50")
    return _slo([(_GOODPUT_NAMES.get(name, name), limit) for name, limit in pairs], _goodput_limit_ms)


def _goodput_limit_ms(name: str, value: object) -> float:
    if decimal(value) is not None:
        value = f"{value}ms"
    return limit_ms(name, value)


def duration_text(seconds: float) -> str:
    """To the millisecond, or finer below a tenth of a second."""
    if seconds == 0:
        return "0s"
    if seconds < 0.1:
        return f"{round(seconds * 1000, 3):g}ms"
    total_ms = round(seconds * 1000)
    if total_ms < 1000:
        return f"{total_ms}ms"
    parts = {"h": total_ms // 3_600_000, "m": total_ms // 60_000 % 60, "s": total_ms % 60_000 / 1000}
    return "".join(f"{amount:g}{unit}" for unit, amount in parts.items() if amount)


def typed_slo(slo: Slo) -> str:
    limits = [f"{name}={duration_text(limit / 1000)}" for name, limit in slo.limits().items()]
    if slo.errors is not None:
        limits.append(f"errors={100 * slo.errors:g}%")
    return ",".join(limits)


def normalized(value: object) -> str:
    """Lower case with single spaces; empty unless the value is text of a sane length."""
    if not isinstance(value, str) or len(value) > _MAX_VALUE_CHARS:
        return ""
    return " ".join(value.lower().split())


def decimal(value: object, optional_unit: str = "") -> Decimal | None:
    """Decimal, so that 99.9% and 1.1k come out exact. None for all but a finite number."""
    if isinstance(value, int) and not isinstance(value, bool):
        # Capped far past every limit, since a megabyte of hex digits would take many seconds to convert.
        return Decimal(min(value, 2**128))
    if isinstance(value, float) and math.isfinite(value):
        return Decimal(repr(float(value)))
    match = re.fullmatch(rf"([+-]?(?:{_NUMBER}))(?:{optional_unit})?", normalized(value))
    return Decimal(match[1]) if match else None


def _positive(value: object, number: Decimal | None, most: int, unit: str, hint: str) -> float:
    if number is None or number <= 0:
        raise ValueError(f"{shown(value)} is not a number above zero; {hint}")
    if number < MIN_NUMBER:
        raise ValueError(f"{shown(value)} is below the limit of {MIN_NUMBER}{unit}; {hint}")
    if number > most:
        raise ValueError(f"{shown(value)} is past the limit of {most:,}{unit}; {hint}")
    return float(number)


def named_values(value: object, hint: str) -> list[tuple[str, str]]:
    """Names and values, from "a=1,b=2", "a:1 b:2", "a < 1 s; b < 2 s" and the like."""
    name = r"([a-z]\w*)(?: ?(?:<=|[=:<≤]) ?| (?=[0-9.]))"
    head, *rest = re.split(rf"(?:^|[,; ]+){name}", normalized(value).rstrip(",; "))
    if head or not isinstance(value, str) or (value.strip() and not rest):
        raise ValueError(f"{shown(value)} is not a list of names and values; {hint}")
    return list(zip(rest[::2], rest[1::2], strict=True))


def _slo(pairs: Iterable[tuple[str, str]], parse_ms: Callable[[str, object], float]) -> Slo:
    limits: dict[str, float] = {}
    for name, limit in pairs:
        if name not in SLO_NAMES:
            raise ValueError(f"{shown(name)} is not a limit; {suggestion(name, SLO_NAMES, _GOODPUT_NAMES)}")
        if name in limits:
            raise ValueError(f"{name} is given twice; keep one")
        try:
            limits[name] = error_share(limit) if name == "errors" else parse_ms(name, limit)
        except ValueError as fault:
            raise ValueError(f"{name}: {fault}") from None
    return slo_of(limits)


def slo_of(by_key: dict[str, float]) -> Slo:
    return Slo(**{f"{key}_ms" if key in LIMIT_NAMES else key: value for key, value in by_key.items()})
