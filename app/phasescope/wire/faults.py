"""Why a reply failed, in the server's own words."""

import html
import math
import re
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from phasescope.wire.values import json_text, parsed_json

MAX_MESSAGE_CHARS = 4000
LONGEST_RETRY_AFTER_S = 600
MAX_DOCUMENT_BYTES = 2**16  # how much of a reply that is no stream is searched for a message

_MESSAGE_KEYS = ("error", "message", "detail", "errors", "msg", "error_description", "Message", "title")
_MAX_NESTING = 6
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_TITLE = re.compile(r"<(?:title|h1|message)\b[^<>]{0,200}>([^<]+)", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")


class Fault(Struct, frozen=True):
    """The message is as the server sent it: it may hold a secret or an escape code."""

    kind: str
    message: str


def bounded(kind: str, message: str) -> Fault:
    return Fault(kind, message[:MAX_MESSAGE_CHARS].encode(errors="replace").decode())


def refusal(status: int, body: bytes, location: str | None = None) -> Fault:
    """The fault for any status but 200."""
    if location and 300 <= status < 400:
        message = f"redirects are not followed, and this one leads to {location}"
    else:
        message = body_message(body) or _PHRASES.get(status, "the server gave no reason")
    return bounded(f"http_{status}", message)


def document_fault(body: bytes) -> Fault:
    """The fault for a 200 whose body is no stream."""
    text = _text(body)
    document = parsed_json(text)
    if _is_error(document):
        return bounded("stream_error", error_message(document))
    if text.startswith("<"):
        return bounded("not_a_stream", f"the reply is a web page, not a stream: {_page_message(text)}")
    if not text.startswith(("{", "[")):
        return bounded("not_a_stream", f"the reply is not a stream of this API: {text}")
    # The body is not quoted, since it may be an answer, which no recording may hold.
    if document is None and parsed_json(text.partition("\n")[0]) is not None:
        return Fault("not_a_stream", "the reply is lines of JSON, not server-sent events; check the path and --api")
    message = "the reply is one whole JSON answer, not a stream"
    if said := _message_in(document):
        message += f": {said}"
    return bounded("not_a_stream", message)


def _is_error(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return bool(document.get("error")) or "error" in (document.get("object"), document.get("type"))


def body_message(body: bytes) -> str:
    """The message in an error's body, be it JSON, a web page or plain text."""
    text = _text(body)
    if text.startswith("<"):
        return _page_message(text)
    return _message_in(parsed_json(text)) or text


def error_message(error: object) -> str:
    """The message in a decoded error of any shape."""
    return _message_in(error) or json_text(error) or "the server reported an error"


def retry_after_s(headers: Mapping[str, str], now_epoch_s: float) -> float | None:
    """How long the server asks to be left alone. The date form is in RFC 9110, section 10.2.3."""
    values = {name.lower(): value for name, value in headers.items()}
    wait_ms = _wait(values.get("retry-after-ms", ""))
    if wait_ms is not None:
        return wait_ms / 1000
    value = values.get("retry-after", "")
    wait_s = _wait(value)
    if wait_s is not None:
        return wait_s
    try:
        date = parsedate_to_datetime(value)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now_epoch_s)
    except (ValueError, OverflowError):
        return None


def _wait(value: str) -> float | None:
    try:
        wait = float(value)
    except ValueError:
        return None
    return wait if 0 <= wait < math.inf else None


def _text(body: bytes) -> str:
    return body[:MAX_DOCUMENT_BYTES].decode("utf-8-sig", "replace").strip()


def _page_message(page: str) -> str:
    title = _TITLE.search(page)
    words = (title and title[1].strip()) or _TAG.sub(" ", page)
    # The cut also keeps a character reference below the length at which int() refuses it.
    return html.unescape(" ".join(words.split())[:MAX_MESSAGE_CHARS])


def _message_in(value: object, depth: int = 0) -> str:
    if isinstance(value, str):
        return value.strip()
    if depth >= _MAX_NESTING:
        return ""
    if isinstance(value, list):
        messages = (_message_in(item, depth + 1) for item in value)
        return "; ".join(filter(None, messages))
    if not isinstance(value, dict):
        return ""
    candidates = [value.get(key) for key in _MESSAGE_KEYS]
    if isinstance(value.get("error"), str):  # some frameworks put only the status phrase there
        candidates.insert(0, value.get("message"))
    for candidate in candidates:
        if message := _message_in(candidate, depth + 1):
            field = _field_named(value)
            if field not in message:
                message += f" ({field})"
            return message
    return ""


def _field_named(error: dict[str, Any]) -> str:
    """The request's field that an error blames, which the preflight looks for: OpenAI's `param`, FastAPI's `loc`."""
    place = error.get("param") or error.get("loc")
    if isinstance(place, list):
        return ".".join(str(step) for step in place if isinstance(step, str | int))
    return place if isinstance(place, str) else ""
