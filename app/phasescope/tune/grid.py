"""--try: the values of each placeholder, and every combination of them."""

import itertools
import math
import re
from collections.abc import Sequence

from phasescope.errors import InputError
from phasescope.tune.command import PORT, ServerCommand, Values

MOST_SETUPS = 200


def _parse_try(typed: str) -> tuple[str, tuple[str, ...]]:
    name, equals, values = (part.strip() for part in typed.partition("="))
    if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        raise InputError("--try takes a placeholder's name and its values, as in --try batch=16,64,256.")
    if not values.strip(", "):
        raise InputError(f"--try {name} has no value. Give some, as in --try {name}=16,64,256.")
    return name, tuple(dict.fromkeys(value.strip() for value in _split(values)))


def _split(values: str) -> list[str]:
    """At the commas that are outside brackets, since a value may be JSON."""
    parts = [""]
    depth = 0
    for character in values:
        depth += (character in "[{") - (character in "]}")
        if character == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def grid_of(typed: Sequence[str], command: ServerCommand) -> list[Values]:
    """The first value of each is the starting point. Empty if nothing is to be tried."""
    tries = [_parse_try(each) for each in typed]
    names = [name for name, _ in tries]
    for name in names:
        if name == PORT:
            raise InputError("{port} is phasescope's to fill, so --try cannot set it. Give the address instead.")
        if names.count(name) > 1:
            raise InputError(f"--try {name} is given twice. Give all its values in one, as in {name}=16,64.")
        if name not in command.placeholders:
            raise InputError(f"--try {name} has no place in the command. Put {{{name}}} into --serve.")
    for name in sorted(command.placeholders - {PORT, *names}):
        raise InputError(
            f"--serve has {{{name}}}, which nothing fills. Give its values with --try {name}=A,B. "
            "No shell runs the command, so it expands no variable."
        )
    count = math.prod(len(values) for _, values in tries)
    if count > MOST_SETUPS:
        raise InputError(f"These --try make {count:,} set-ups, past the limit of {MOST_SETUPS}. Give fewer values.")
    if not tries:
        return []
    combinations = itertools.product(*(map(_typed_value, values) for _, values in tries))
    return [dict(zip(names, each, strict=True)) for each in combinations]


def _typed_value(text: str) -> str | int | float:
    """A number for the JSON, if it would be written as it was typed."""
    if re.fullmatch(r"-?[1-9][0-9]{0,17}|0", text):
        return int(text)
    if re.fullmatch(r"[0-9]{1,6}\.[0-9]{1,6}", text) and str(float(text)) == text:
        return float(text)
    return text
