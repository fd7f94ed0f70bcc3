"""Lengths and pauses, each spelled as one value, a range or a distribution."""

import re
from collections.abc import Callable

from msgspec import Struct

from phasescope.profile import values
from phasescope.profile.model import MAX_TOKENS, Amount, Length, LogNormal, Normal, Pause, Uniform
from phasescope.profile.spelling import shown, suggestion

_LENGTH_HINT = 'write 200, "2k", "100..2000", { median = 200, p99 = 2000 } or { mean = 200, stddev = 50 }'
_PAUSE_HINT = 'write "5s", "3s..9s", { median = "5s", p99 = "1m" } or { mean = "5s", stddev = "2s" }'
_KEYS = ("min", "max", "median", "p99", "mean", "stddev")
_SYNONYMS = {"p50": "median", "std": "stddev", "sd": "stddev", "sigma": "stddev", "avg": "mean"}
_UNIT = re.compile("[a-z]+$")

Table = dict[str, object]


def length(value: object) -> Length:
    table = _table(value, "length", _LENGTH_HINT)
    if table is None:
        return _tokens(value)
    if "mean" not in table:
        return _between(table, _tokens, str)
    mean = values.decimal(table["mean"])
    stddev = values.decimal(table["stddev"])
    if mean is None or stddev is None or mean < 1 or stddev < 0:
        raise ValueError("mean must be a number from 1 and stddev one from 0, as in { mean = 200, stddev = 50 }")
    if max(mean, stddev) > MAX_TOKENS:
        raise ValueError(f"mean or stddev is past the limit of {MAX_TOKENS:,} tokens; {_LENGTH_HINT}")
    return Normal(float(mean), float(stddev))


def pause(value: object) -> Pause:
    is_one_number = values.decimal(value) is not None  # such as 1e-3, which is no range
    table = None if is_one_number else _table(value, "think time", _PAUSE_HINT)
    if table is None:
        return values.duration_s(value)
    if "mean" in table:
        return Normal(values.positive_duration_s(table["mean"]), values.duration_s(table["stddev"]))
    if "median" in table:
        return _between(table, values.positive_duration_s, values.duration_text)
    unit = _UNIT.search(values.normalized(table["max"]))
    if unit and not isinstance(value, dict) and values.decimal(table["min"]) is not None:  # as in "100..700ms"
        table["min"] = f"{table['min']}{unit[0]}"
    return _between(table, values.duration_s, values.duration_text)


def length_text(length: Length) -> str:
    return _text(length, "{:.12g}".format)


def pause_text(pause: Pause) -> str:
    return _text(pause, values.duration_text)


def _text(amount: Length | Pause, one: Callable[[float], str]) -> str:
    if isinstance(amount, Uniform):
        return f"{one(amount.min)}..{one(amount.max)}"
    if isinstance(amount, Struct):
        return ", ".join(f"{key} {one(getattr(amount, key))}" for key in amount.__struct_fields__)
    return one(amount)


def _tokens(value: object) -> int:
    return values.whole(value, 1, MAX_TOKENS, " tokens", _LENGTH_HINT)


def _table(value: object, noun: str, hint: str) -> Table | None:
    """The two keys of a range or a distribution. None for one value."""
    text = values.normalized(value).strip("{ }")
    ends = re.fullmatch(r"([0-9][^ ]*?(?: [a-z]+)??) ?(?:\.\.\.?|[-–…]| to ) ?([0-9][^ ]*(?: [a-z]+)?)", text)
    table: Table
    if isinstance(value, dict):
        table = dict(value)
    elif ends:
        table = {"min": ends[1], "max": ends[2]}
    elif re.fullmatch(r"[a-z]\w* ?[=: ].*", text):
        pairs = values.named_values(text.replace('"', ""), hint)
        table = dict(pairs)
        if len(table) < len(pairs):
            return None
    else:
        return None
    for key in table:
        if key not in _KEYS:
            raise ValueError(f"{shown(key)} is not a key of a {noun}; {suggestion(key, _KEYS, _SYNONYMS)}")
    if all(table.keys() != set(kind.__struct_fields__) for kind in (Uniform, LogNormal, Normal)):
        raise ValueError(f"a {noun} takes min and max, median and p99, or mean and stddev; {hint}")
    return table


def _between(
    table: Table, parse: Callable[[object], Amount], text: Callable[[Amount], str]
) -> Uniform[Amount] | LogNormal[Amount]:
    is_range = "min" in table
    low_key, high_key = ("min", "max") if is_range else ("median", "p99")
    low = parse(table[low_key])
    high = parse(table[high_key])
    if low > high:
        raise ValueError(f"{low_key} {text(low)} is above {high_key} {text(high)}; swap them")
    return Uniform(low, high) if is_range else LogNormal(low, high)
