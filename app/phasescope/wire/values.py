"""Takes figures out of JSON that a server may have filled with anything."""

import json
from typing import Any

MAX_COUNT = 2**31
_MAX_DIGITS = len(str(MAX_COUNT))


def dig(value: Any, *keys: str) -> Any:
    """The value down a path of keys, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def object_at(value: Any, key: str) -> dict[str, Any] | None:
    inner = dig(value, key)
    return inner if isinstance(inner, dict) else None


def objects(listed: Any) -> list[dict[str, Any]]:
    if not isinstance(listed, list):
        return []
    return [entry for entry in listed if isinstance(entry, dict)]


def count(value: Any) -> int | None:
    """A possible number of tokens. Some gateways write 3 as 3.0 or "3"."""
    if type(value) is str and len(value) <= _MAX_DIGITS and value.isdecimal():
        value = int(value)
    if type(value) in (int, float) and 0 <= value <= MAX_COUNT:
        return int(value)
    return None


def chars(value: Any) -> int:
    """The length of a piece of output, which in a tool call may be an object in place of its JSON."""
    if not value or isinstance(value, str):
        return len(value or "")
    return len(json_text(value)) or 1


def json_text(value: Any) -> str:
    """Empty for what is too deep or too large."""
    try:
        return json.dumps(value, ensure_ascii=False)
    except (RecursionError, ValueError):
        return ""


def parsed_json(text: str) -> Any:
    """None for what is not JSON."""
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        return None
