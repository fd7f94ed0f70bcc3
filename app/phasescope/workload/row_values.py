"""Brings the values in a dataset's row into the form of OpenAI's chat API."""

import json
import re
from typing import Any

import msgspec

from phasescope.workload.files.record import BadRow, key, listed, shown
from phasescope.workload.messages import Message

_ROLES = {  # by how OpenAI's form and the ShareGPT sets spell them
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "bard", "bing", "functioncall"), "assistant"),
    **dict.fromkeys(("observation", "ipython", "functionresponse"), "tool"),
    "human": "user",
}
_SCHEMA_TYPES = {  # by how BFCL spells them, after Python, Java and JavaScript. Any other is sent as a string.
    **dict.fromkeys(("object", "dict", "hashmap", "hashtable"), "object"),
    **dict.fromkeys(("array", "list", "tuple", "arraylist", "queue", "stack"), "array"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("integer", "int", "long", "short", "byte", "bigint"), "integer"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    "null": "null",
}
_DEEPEST_SCHEMA = 100


def unpacked(value: Any) -> Any:
    """A table, and many an export, holds a list as JSON in a string."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise BadRow(f"{shown(value)} is not valid JSON. Fix or remove the row") from None


def unpacked_if_json(value: Any) -> Any:
    try:
        return unpacked(value)
    except BadRow:
        return value


def check_sendable(value: Any) -> None:
    """JSON can spell half an emoji, or nest without end, which no request can carry."""
    try:
        msgspec.json.encode(value)
    except (UnicodeError, RecursionError, TypeError):
        raise BadRow("the text has a broken character, or is nested too deep. Fix or remove the row") from None


def is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def role_of(spelled: object) -> str:
    role = _ROLES.get(key(str(spelled)))
    if role is None:
        raise BadRow(f"{shown(spelled)} is not a known role. Use system, user, assistant or tool")
    return role


def chat_messages(given: list[dict[str, Any]]) -> list[Message]:
    """The messages up to the final answer, which a training file has and the server is to give."""
    messages = []
    for each in given:
        # Parquet gives every message the keys of all the others, as nulls.
        message = {name.strip().lower(): value for name, value in each.items() if value is not None}
        if "role" not in message or message.keys().isdisjoint(("content", "tool_calls", "function_call")):
            raise BadRow(f"found a message with the keys {listed(each)}. Each needs a role and content")
        message["role"] = role_of(message["role"])
        message.setdefault("content", None)
        messages.append(message)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise BadRow("the messages are all the assistant's. Add one from the user, or remove the row")
    return messages


def text_in(value: Any) -> str | None:
    """A text, a list of texts, or a list of aiperf's or Anthropic's text objects, as one text."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return text_in(value.get("contents") or value.get("text"))
    if not isinstance(value, list):
        return None
    texts = [text_in(item) for item in value]
    if None in texts:
        return None
    return "\n\n".join(filter(None, texts))


def chat_tools(value: Any) -> list[dict[str, Any]] | None:
    """Tools from OpenAI's `tools` or `functions`, ShareGPT's bare functions or Anthropic's form. Else None."""
    value = unpacked_if_json(value)
    if isinstance(value, dict):
        value = [value]
    if not is_list_of(dict, value):
        return None
    return [_chat_tool(tool) for tool in value]


def _chat_tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" in tool or "name" not in tool:
        return tool
    function = {name: value for name, value in tool.items() if name != "type"}
    if "input_schema" in function:
        function["parameters"] = function.pop("input_schema")
    return {"type": "function", "function": function}


def bfcl_tools(value: Any) -> list[dict[str, Any]] | None:
    """From BFCL's `function`. APIs refuse its dotted names, and types that are not JSON Schema's."""
    tools = chat_tools(value)
    if not tools or not all(isinstance(tool.get("function"), dict) for tool in tools):
        return None
    converted = []
    for tool in tools:
        function = dict(tool["function"])
        function["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", str(function.get("name")))
        function["parameters"] = _json_schema(function.get("parameters") or {"type": "object"})
        converted.append(tool | {"function": function})
    return converted


def _json_schema(given: Any, depth: int = 0) -> Any:
    if not isinstance(given, dict) or depth > _DEEPEST_SCHEMA:
        return given
    schema = dict(given)
    if isinstance(schema.get("type"), str):
        schema["type"] = _SCHEMA_TYPES.get(schema["type"].lower(), "string")
    for name in schema.keys() & {"items", "additionalProperties"}:
        schema[name] = _json_schema(schema[name], depth + 1)
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: _json_schema(each, depth + 1) for name, each in schema["properties"].items()}
    return schema
