"""Takes apart messages in the form of OpenAI's chat API, for the APIs that need another form."""

import re
from typing import Any

from phasescope.wire.api import Message
from phasescope.wire.values import dig, parsed_json

SYSTEM_ROLES = ("system", "developer")

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


def parts(message: Message) -> list[Any]:
    content = message.get("content")
    if not isinstance(content, list):
        content = [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in content if part]


def text_of(message: Message) -> str:
    texts = (dig(part, "text") for part in parts(message))
    return "\n".join(text for text in texts if isinstance(text, str))


def image_url(part: Any) -> str | None:
    url = dig(part, "image_url", "url") or dig(part, "image_url")
    return url if isinstance(url, str) else None


def inline_image(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text of a data URL."""
    match = _DATA_URL.match(url[:200])
    if not match:
        return None
    return match[1], url[match.end() :]


def tool_calls(message: Message) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Each call's id, name and arguments."""
    calls = message.get("tool_calls")
    if not isinstance(calls, list):
        return []
    return [
        (dig(call, "id"), dig(call, "function", "name"), _arguments(dig(call, "function", "arguments")))
        for call in calls
    ]


def _arguments(value: Any) -> dict[str, Any]:
    if not value:
        return {}
    parsed = parsed_json(value) if isinstance(value, str) else value
    if isinstance(parsed, dict):
        return parsed
    return {"input": value}  # keeps its tokens in the prompt
