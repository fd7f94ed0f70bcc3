"""Keeps keys out of whatever is shown or saved."""

import base64
import html
import json
import os.path
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from msgspec import UNSET
from msgspec.structs import replace

from phasescope.profile.model import Profile

MASK = "[hidden]"

_MIN_CHARS = 4  # a shorter value, such as "1", is in every message and protects nothing
_WORD_CHARS = 8  # a value shorter than this is hidden only where it stands as a word
_PART_CHARS = 6  # the shortest start or end of a secret that is recognised by itself
_PART_BESIDE_CUT_CHARS = 4  # the same beside stars or dots, as in "sk-a****wxyz"
_CUT_MARKS = ("*", "..", "…")

# PHP escapes the slash, and Go what is special in HTML.
_JSON_HABITS = ({ord("/"): "\\/"}, {ord(mark): f"\\u{ord(mark):04x}" for mark in "&<>"})
_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key|key)\s+", re.IGNORECASE)

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])")
# A name that ends in one of these is a credential, however it is split into words.
_CREDENTIAL_ENDING = re.compile(
    r"(?:(?:api|access|private|license|subscription)key|(?:api|access|auth|refresh|session|bearer)token"
    r"|secret|password|passwd|pwd|passphrase|passcode|credential|creds|signature|connectionstring)s?$"
)
# These are also words of sampling and caching, so they count only as the last word, and not beside the words below.
_CREDENTIAL_WORDS = frozenset(
    ("key", "keys", "token", "auth", "authorization", "bearer", "cookie", "cookies", "jwt", "headers", "pass", "pw")
)
_HARMLESS_WORDS = frozenset(("eos", "bos", "pad", "unk", "stop", "start", "end", "cache", "per", "routing"))
# A value that is a credential under any name: a vendor's key, a bearer token, or a URL with a password.
_CREDENTIAL_VALUE = re.compile(r"(?:sk-|hf_|gsk_|xai-|AKIA|AIza|Bearer )[\w.-]{16,}$|\w+://[^/\s:@]*:[^/\s@]+@")
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|^[^/:@]*:[^/@]*@|\?.*", re.DOTALL)  # a login, and the query
_VENDORS_KEY = re.compile(r"(?<![\w-])(?:sk-|hf_|gsk_|xai-|AKIA|AIza)[\w.-]{16,}")
_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object")

TextSpan = tuple[int, int]


def redact(text: str, secrets: Sequence[str]) -> str:
    """The text with every secret masked, in any spelling in which a server may echo it, whole or in part."""
    return masked(text, [span for spelling in _spellings(tuple(secrets)) for span in _spans(text, spelling)], MASK)


def without_credentials(address: str) -> str:
    """For an address that a server gives, whose secrets are not known."""
    return _VENDORS_KEY.sub(MASK, _URL_SECRETS.sub("", address))


def masked(text: str, spans: list[TextSpan], mask: str) -> str:
    """Spans that overlap get one mask."""
    pieces: list[str] = []
    shown_from = 0
    for start, end in sorted(spans):
        if start >= shown_from:
            pieces += (text[shown_from:start], mask)
        shown_from = max(shown_from, end)
    return "".join(pieces) + text[shown_from:]


def public_body(extra_body: dict[str, Any]) -> dict[str, Any]:
    """The extra body without the keys, at any depth, that look like credentials."""
    return {name: _public(value) for name, value in extra_body.items() if not _is_credential(name, value)}


def body_secrets(value: Any, hidden: bool = False) -> list[str]:
    """The values that `public_body` leaves out, to be redacted like any other secret."""
    secrets = []
    if isinstance(value, dict):
        for name, item in value.items():
            secrets += body_secrets(item, hidden or _is_credential(name, item))
    elif isinstance(value, list):
        for item in value:
            secrets += body_secrets(item, hidden)
    elif hidden and type(value) in (str, int):
        secrets.append(str(value))
    return secrets


def with_public_classes(profile: Profile) -> Profile:
    """Without the classes' headers, or the credentials in their extra bodies."""
    classes = [
        replace(kind, headers=UNSET, extra_body=public_body(kind.extra_body or {}) or UNSET) for kind in profile.classes
    ]
    return replace(profile, classes=tuple(classes))


def class_secrets(profile: Profile) -> Iterator[str]:
    """The values that `with_public_classes` leaves out."""
    for kind in profile.classes:
        yield from (kind.headers or {}).values()
        yield from body_secrets(kind.extra_body)


def _public(value: Any) -> Any:
    if isinstance(value, list):
        return [_public(item) for item in value]
    if isinstance(value, dict):
        return public_body(value)
    return value


def _is_credential(name: str, value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, str) and _CREDENTIAL_VALUE.match(item) for item in items):
        return True
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    # A tool's parameter may be called `key` or `password`, and dropping it would change the prompt.
    is_schema = isinstance(value, dict) and value.get("type") in _SCHEMA_TYPES
    if not words or isinstance(value, bool) or is_schema:
        return False
    if _CREDENTIAL_ENDING.search("".join(words)) or "secret" in words or words[-2:] == ["key", "id"]:
        return True
    return words[-1] in _CREDENTIAL_WORDS and not isinstance(value, int | float) and _HARMLESS_WORDS.isdisjoint(words)


@lru_cache(maxsize=8)
def _spellings(secrets: tuple[str, ...]) -> frozenset[str]:
    spellings: set[str] = set()
    for secret in secrets:
        for value in _values(secret.strip()):
            if len(value) >= _MIN_CHARS:
                spellings.update(spelling.lower() for spelling in _spellings_of(value))
    return frozenset(spellings)


def _spellings_of(value: str) -> Iterator[str]:
    yield value
    yield repr(value)[1:-1]
    yield html.escape(value)
    for escaped in (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]):
        yield escaped
        yield json.dumps(escaped)[1:-1]
        yield from map(escaped.translate, _JSON_HABITS)
    raw = value.encode(errors="replace")
    yield quote(raw)
    yield quote(raw, safe="")
    yield quote_plus(raw)
    yield base64.b64encode(raw).decode().rstrip("=")


def _values(secret: str) -> list[str]:
    """A secret, and what a server may take out of it."""
    scheme = _SCHEME.match(secret)
    token = secret[scheme.end() :] if scheme else secret
    values = [token, unquote(token)]
    if "=" in token.rstrip("="):  # cookies
        values += [pair.partition("=")[2].strip() for pair in token.split(";")]
    if secret.lower().startswith("basic"):
        try:
            login = base64.b64decode(token, validate=True).decode()
        except ValueError:
            return values
        values += [login, login.partition(":")[2]]
    return values


def _spans(text: str, spelling: str) -> list[TextSpan]:
    if len(spelling) < _WORD_CHARS:
        as_word = rf"(?:(?<![^\W_])|(?<=%[0-9a-f]{{2}})){re.escape(spelling)}(?![^\W_])"
        return [match.span() for match in re.finditer(as_word, text, re.IGNORECASE)]
    spans = _starts(text, spelling)
    # An end of the secret is a start when both are read backwards.
    for start, end in _starts(text[::-1], spelling[::-1]):
        spans.append((len(text) - end, len(text) - start))
    return spans


def _starts(text: str, spelling: str) -> list[TextSpan]:
    """Where the text holds the spelling or its first part."""
    spans = []
    for match in re.finditer(f"(?={re.escape(spelling[:_PART_BESIDE_CUT_CHARS])})", text, re.IGNORECASE):
        start = match.start()
        candidate = text[start : start + len(spelling)].lower()
        length = len(os.path.commonprefix([candidate, spelling]))  # noqa: RUF071 - they are no paths
        if length >= _PART_CHARS or text.startswith(_CUT_MARKS, start + length):
            spans.append((start, start + length))
    return spans
