"""A profile's file as text and as TOML, and where in it a key stands.

No message quotes a line, since it may hold a header's value or a URL's secret.
"""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tomli

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.profile.model import MAX_PROFILE_BYTES
from phasescope.profile.parsers import BACKSLASH_FIX
from phasescope.profile.rules import KeyPath
from phasescope.text_files import encoding_of, is_certain

# The first pattern that matches a line which is not TOML gives its fix.
_LINE_FIXES = (
    (r"^\{\\rtf", "this is rich text; save the file as plain text"),
    (r'^(\{|"\w+" *:|\[ *(\{|$))', "a profile is TOML, not JSON; write key = value, one a line"),
    (r"^(//|;|/\*)", "start a comment with #"),
    (r"^(```|~~~)", "remove this line, which is Markdown"),
    (r"^\[", "write a heading alone on its line, as [target], [slo], [[class]] or [[stage]]"),
    (r"^(- +)?[\w-]+ *:|^---", "write key = value, with an equals sign, as in concurrency = 8"),
    (r"^[^=]*$", "write key = value, or start a comment with #"),
    (r"^[\w-]+ +\w[\w ]*=", "a key has no spaces; join its words with _, as in input_tokens"),
    (r"^[^=]*= *(#|$)", "give the key a value, or remove the line"),
    (r"^[^\"]*(\"[^\"]*\"[^\"]*)*[=,{] *[“”„‘’«»]|[“”’»] *(#.*)?$", 'use straight quotes ("), not curly ones'),
    (r"^[^=]*= *(\"[^\"]*|'[^']*)$", "close the quote"),
    (r"^[^=]*= *\"[^\"]*\\", BACKSLASH_FIX),
    (r"^[^=]*= *(?i:true|false|yes|no|on|off) *(#|$)", "write true or false, in lower case"),
    (r"^[^=]*= *[0-9]+([, ]+[0-9]+)+ *(#|$)", "write one number, with no comma or space, as in 2000 or 0.5"),
    (r"^[^=]*= *(\.|0[0-9]+)[0-9]* *(#|$)", "write the number as in 0.5 or 8"),
    (r"^[^=]*= *(\"[^\"]*\"|[0-9.]+) *[,;/]", "end the line after the value; a comment starts with #"),
    (r"^[^=]*= *[\[{]", 'write a table as { min = 100, max = "2k" }, with =, commas and text in quotes'),
    (r"^[^=]*= *[0-9]", 'put a value with a unit in quotes, as in "30s", "95%", "2k" or "100..2000"'),
    (r"^[^=]*= *[^\"' ]", 'put text in quotes, as in name = "chat"'),
)


def read_text(path: Path, tell: Callable[[str], None] | None = None) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_PROFILE_BYTES + 1)
    except OSError as error:
        raise fault_in(path, None, f"cannot read the profile ({error.strerror}); check the path") from None
    if len(raw) > MAX_PROFILE_BYTES:
        limit = f"{MAX_PROFILE_BYTES / 2**20:g} MiB"
        raise fault_in(path, None, f"past the limit of {limit} for a profile; prompts belong in a dataset file")
    name = plain(str(path))
    encoding = encoding_of(raw, name)
    text = io.TextIOWrapper(io.BytesIO(raw), encoding).read().lstrip("\ufeff")
    if "\0" in text:
        raise fault_in(path, None, "not a text file; save the profile as plain text in UTF-8")
    if not text.strip():  # as a failed `profiles NAME > FILE` leaves it
        raise fault_in(path, None, "the file is empty; start from one that `phasescope profiles` lists")
    if tell and not is_certain(encoding):
        tell(f"{name} is read as {encoding}. If that is not its encoding, save it as UTF-8.\n")
    # Files joined end to end keep their BOMs, and old DOS tools end a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").removesuffix("\x1a")


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1][:1000]
        key = re.match(r"\s*([a-z_]{1,20}) *=", line)
        fix = _syntax_fix(line, error)
        if key:
            fix = f"{key[1]}: {fix}"
        raise fault_in(path, error.lineno, fix) from None
    except (RecursionError, ValueError):
        raise fault_in(path, None, "a value is nested too deeply or has too many digits; shorten it") from None


def fault_in(path: Path, line: int | None, message: str) -> InputError:
    place = plain(str(path))
    if line:
        place += f", line {line}"
    return InputError(f"{place}: {message}")


def line_of(text: str, keys: KeyPath) -> int | None:
    """The line of the key, or else of the nearest table around it. tomli keeps no positions."""
    first_lines: dict[KeyPath, int] = {}
    for number, path in _keys_by_line(text):
        for depth in range(1, min(len(path), len(keys)) + 1):
            first_lines.setdefault(path[:depth], number)
    for depth in range(len(keys), 0, -1):
        if keys[:depth] in first_lines:
            return first_lines[keys[:depth]]
    return None


def _keys_by_line(text: str) -> Iterator[tuple[int, KeyPath]]:
    """Each line that starts with a key or a heading, with that key's whole path."""
    repeats: Counter[KeyPath] = Counter()  # how often each [[heading]] has stood so far
    table: KeyPath = ()
    for number, line in _lines_outside_strings(text):
        found = re.match(r"\s*+(\[{0,2})([\w .\"'-]++)[=\]]", line)
        if not found:
            continue
        brackets, dotted_key = found.groups()
        path: KeyPath = () if brackets else table
        *outer, last = (part.strip(" \"'") for part in dotted_key.split("."))
        for part in outer:
            path += (part,)
            if repeats[path]:
                path += (repeats[path] - 1,)
        path += (last,)
        if brackets == "[[" or (brackets and path in (("class",), ("stage",))):
            repeats[path] += 1
            path += (repeats[path] - 1,)
        if brackets:
            table = path
        yield number, path


def _lines_outside_strings(text: str) -> Iterator[tuple[int, str]]:
    in_long_string = False
    for number, line in enumerate(text.split("\n"), 1):
        if not in_long_string:
            yield number, line
        if not line.lstrip().startswith("#") and (line.count('"""') + line.count("'''")) % 2:
            in_long_string = not in_long_string


def _syntax_fix(line: str, error: tomli.TOMLDecodeError) -> str:
    if re.match("Cannot (overwrite|declare|redefine|mutate)|Duplicate", error.msg):
        if re.match(r"\s*\[+ *(class|stage) *\]", line):
            return "start every class and stage with double brackets, as [[class]] and [[stage]]"
        return "this is given twice; keep one, or start a new [[class]] or [[stage]] above it"
    culprit = line[error.colno - 1 : error.colno]
    if culprit not in " \t" and unicodedata.category(culprit) in ("Zs", "Cf", "Cc"):
        return f"column {error.colno} holds an invisible character (U+{ord(culprit):04X}); type a plain space there"
    line = line.replace("\t", " ").strip()
    for pattern, fix in _LINE_FIXES:
        if line and re.search(pattern, line):
            return fix
    return f"not TOML at column {error.colno} ({plain(error.msg, 80)}); check the quotes and brackets up to here"
