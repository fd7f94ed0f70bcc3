"""Parsers of the values that are not quantities: text, paths, choices, headers and JSON.

Like those in `values`, each raises a ValueError that says what is wrong. The caller adds where it stood.
"""

import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from phasescope.profile.model import Routing
from phasescope.profile.spelling import nearest, shown, suggestion

MAX_NAME_CHARS = 60
KEY_FIX = "give the key with --api-key or PHASESCOPE_API_KEY"
BACKSLASH_FIX = "a backslash in double quotes starts an escape; write the path with / or in 'single quotes'"

# Workers and recordings take the extra body as MessagePack, whose integers have 64 bits.
_INTEGERS = range(-(2**63), 2**64)
_MAX_NESTING = 100  # far deeper than any real JSON schema, and well within Python's recursion limit

_VARIABLE = re.compile(r"\$[{(]|\{\{|(?<![\w$])\$(env:)?[A-Z_][A-Z0-9_]{2,}\b|(^| )%\w+%$")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # RFC 9110, section 5.6.2
_NOT_UNICODE = re.compile("[\ud800-\udfff]")  # how Python holds the bytes of an argument that are not UTF-8


def text(value: object) -> str:
    """Does not show a wrong value, which may be a secret."""
    if not isinstance(value, str):
        raise ValueError('this must be text; put it in "quotes"')
    if _NOT_UNICODE.search(value):
        raise ValueError("this is not valid UTF-8; type or copy it again")
    return value


def line(value: object) -> str:
    stripped = text(value).strip()
    if not stripped or not stripped.isprintable():
        raise ValueError("this must be one line of text, and not empty; fill it in, or remove the key")
    return stripped


def line_without_variables(value: object) -> str:
    literal = line(value)
    if _VARIABLE.search(literal):
        raise ValueError(f"a profile cannot name a variable; write the value itself or use its flag, and {KEY_FIX}")
    return literal


def addresses(value: object) -> tuple[str, ...]:
    """One, or a list with one for each replica."""
    if value == []:
        raise ValueError('the list is empty; write addresses such as ["gpu1:8000", "gpu2:8000"], or remove the key')
    return tuple(map(line_without_variables, value if isinstance(value, list) else [value]))


def header_name(value: object) -> str:
    """Does not show a wrong value, which may hold a key."""
    if not HEADER_NAME.fullmatch(line(value)):
        raise ValueError("write only the header's name, such as X-Served-By, with no space, colon or value")
    return line(value)


def name(value: object) -> str:
    if len(line(value)) > MAX_NAME_CHARS:
        raise ValueError(f"past the limit of {MAX_NAME_CHARS} characters; shorten it")
    return line(value)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{shown(value)} is not a switch; write true or false, with no quotes")
    return value


def choice(choices: Sequence[str], value: object) -> str:
    word = text(value).strip().lower()
    if word in choices:
        return word
    # The word is not shown: a key is sometimes pasted as the value of `api`.
    if nearest(word, choices):
        raise ValueError(f"unknown value; {suggestion(word, choices)} The choices are {', '.join(choices)}")
    raise ValueError(f"unknown value; the choices are {', '.join(choices)}")


def routing(value: object) -> str:
    return choice(get_args(Routing), text(value).replace("-", "_"))


def encoding(value: object) -> str:
    name = line(value)
    try:
        "".encode(name)
    except (LookupError, UnicodeError):
        raise ValueError(f"{shown(name)} is no encoding; name one such as utf-8, cp1252, cp1251 or gbk") from None
    return name


def path(value: object) -> str:
    """A path as a profile has it, which may be relative to the profile."""
    # "data\new.csv" is valid TOML, with a line break in it.
    if re.search("[\x00-\x1f]", text(value)):
        raise ValueError(BACKSLASH_FIX)
    stripped = text(value).strip()
    if not stripped:
        raise ValueError('this is empty; name a file, such as "data/prompts.jsonl", or remove the key')
    return stripped


def typed_path(typed: str | Path) -> Path:
    """A path from the command line, with ~ expanded. The file need not exist, but it must be possible to ask."""
    expanded = Path(os.path.expanduser(typed))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    try:
        expanded.stat()
    except (FileNotFoundError, NotADirectoryError):
        first, *rest = expanded.parts or [""]
        if first.startswith("~") and rest and not os.path.lexists(first):
            raise ValueError(f"there is no user {shown(first[1:])}; write ~/ for your own home folder") from None
    except OSError as fault:
        raise ValueError(f"{shown(str(typed))} cannot be used ({fault.strerror}); check the path") from None
    return expanded


def storable_path(absolute: str | Path) -> str:
    """A path that goes into a profile, and so into the recording and to the workers."""
    if _NOT_UNICODE.search(str(absolute)):
        raise ValueError("the name of this file or its folder is not UTF-8, so it cannot be recorded; rename it")
    return str(absolute)


def headers(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(HEADER_NAME.fullmatch(header) for header in value):
        raise ValueError('write names and values, as in { X-Team = "search" }; a name has no space or colon')
    parsed = {}
    for header, content in value.items():
        try:
            parsed[header] = line_without_variables(content)
        except ValueError as fault:
            raise ValueError(f"{shown(header)}: {fault}") from None
    return parsed


def typed_header(typed: str) -> tuple[str, str]:
    found = re.fullmatch(r"([^:=]+)[:=](.*)", text(typed), re.DOTALL)
    if not found:
        raise ValueError("write it as 'Name: value'")  # never quoted, since it may be a key
    return found[1].strip(), found[2].strip()


def extra_body(value: object) -> dict[str, Any]:
    """A table, or JSON text, since TOML has no null."""
    if isinstance(value, str):
        body = json_object(value)
    elif isinstance(value, dict):
        body = value
        _check_sendable(body)
    else:
        raise ValueError("write a table that JSON can hold, such as { temperature = 0 }")
    if "api_key" in body:
        raise ValueError(f"a profile holds no api_key; {KEY_FIX}")
    return body


def json_object(typed: str) -> dict[str, Any]:
    example = """write a JSON object, such as '{"temperature": 0}'"""
    try:
        body = json.loads(typed)
    except json.JSONDecodeError as fault:
        raise ValueError(f"{fault.msg.lower()} at character {fault.pos + 1}; {example}") from None
    except (RecursionError, ValueError):
        raise ValueError("a value is nested too deeply or has too many digits; shorten it") from None
    if not isinstance(body, dict):
        raise ValueError(example)
    _check_sendable(body)
    return body


def _check_sendable(value: object, depth: int = 0) -> None:
    if depth > _MAX_NESTING:
        raise ValueError(f"past the limit of {_MAX_NESTING} levels of nesting; flatten it")
    match value:
        case dict():
            _check_sendable([*value, *value.values()], depth)
        case list():
            for item in value:
                _check_sendable(item, depth + 1)
        case str():
            text(value)
        case int():
            if value not in _INTEGERS:
                raise ValueError("an integer is past the limit of 64 bits; write a smaller one, or put it in quotes")
        case float() if math.isfinite(value):
            pass
        case None:
            pass
        case _:
            raise ValueError("write values that JSON can hold, with no date, nan or infinity")
