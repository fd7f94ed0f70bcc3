"""The headers that carry a key, and the checks on those that a user gives."""

import base64
import re
from collections.abc import Mapping

from phasescope.errors import InputError
from phasescope.profile.parsers import HEADER_NAME

_UNSENDABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_FRAMING = ("content-length", "transfer-encoding")


def clean_key(key: str, source: str) -> str:
    """A key as it was pasted or read from a file, ready for a header."""
    unquoted = key.strip().lstrip("\ufeff").strip("'\"").strip()
    key = re.sub(r"(?i)^bearer\s+", "", unquoted)
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {source} holds a line break or a character that is not ASCII. Copy it again.")
    return key


def bearer_token(key: str, vendor: str | None) -> dict[str, str]:
    """The key's header in OpenAI's APIs."""
    if not key:
        return {}
    is_entra_id_token = key.startswith("eyJ") and key.count(".") == 2
    if vendor == "azure" and not is_entra_id_token:
        return {"api-key": key}
    return {"Authorization": f"Bearer {key}"}


def basic_auth(login: bytes) -> str:
    return f"Basic {base64.b64encode(login).decode()}"


def checked(headers: Mapping[str, str]) -> dict[str, str]:
    """No message quotes a wrong name, which may be a key that was typed in its place."""
    cleaned = {name.strip(): value.strip() for name, value in headers.items()}
    for name, value in cleaned.items():
        if not HEADER_NAME.fullmatch(name):
            raise InputError(
                "A header's name is empty or holds a space or another character that HTTP forbids. "
                "Write it as --header 'Name: value'."
            )
        if _UNSENDABLE.search(value):
            raise InputError(f"The value of the header {name} holds a line break or a control character. Remove it.")
        if name.lower() in _FRAMING:
            raise InputError(f"The header {name} depends on each request's body and cannot be set. Remove it.")
    return cleaned


def merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """A later header replaces an earlier one of that name in any letter case."""
    by_lower_name = {}
    for layer in layers:
        for name, value in layer.items():
            by_lower_name[name.lower()] = (name, value)
    return dict(by_lower_name.values())
