"""Puts the body fields of a dataset's row, which are in the form of OpenAI's chat API, into another API's form."""

from collections.abc import Callable, Iterable
from typing import Any

Fields = dict[str, Any]

_NOT_CARRIED = {
    "completions": ("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
    "anthropic": ("response_format",),
    "ollama": ("tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
}
_OLLAMA_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty")
_ANTHROPIC_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


def not_carried(api: str, names: Iterable[str]) -> list[str]:
    """Those of the fields for which the API has no place."""
    return sorted(set(names).intersection(_NOT_CARRIED.get(api, ())))


def in_form_of(api: str, fields: Fields) -> Fields:
    """A field that is not in the chat form passes unchanged, since the row may be written for this API."""
    dropped = _NOT_CARRIED.get(api, ())
    fields = {name: value for name, value in fields.items() if name not in dropped}
    if api in _TRANSLATIONS:
        _TRANSLATIONS[api](fields)
    return fields


def _inner(value: Any, name: str) -> Fields | None:
    inner = value.get(name) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else None


def _flattened(value: Any, name: str) -> Any:
    """Where chat has {"type": name, name: {…}}, Responses has the inner fields beside the type."""
    inner = _inner(value, name)
    return value if inner is None else {"type": name, **inner}


def _for_responses(fields: Fields) -> None:
    if isinstance(fields.get("tools"), list):
        fields["tools"] = [_flattened(tool, "function") for tool in fields["tools"]]
    if "tool_choice" in fields:
        fields["tool_choice"] = _flattened(fields["tool_choice"], "function")
    if "response_format" in fields:
        fields["text"] = {"format": _flattened(fields.pop("response_format"), "json_schema")}


def _for_anthropic(fields: Fields) -> None:
    if isinstance(fields.get("tools"), list):
        fields["tools"] = [_anthropic_tool(tool) for tool in fields["tools"]]
    choice = fields.pop("tool_choice", None)
    function = _inner(choice, "function")
    if function:
        choice = {"type": "tool", "name": function.get("name")}
    elif isinstance(choice, str):
        choice = {"type": _ANTHROPIC_CHOICES.get(choice, choice)}
    if fields.pop("parallel_tool_calls", None) is False and choice != {"type": "none"}:
        choice = choice if isinstance(choice, dict) else {"type": "auto"}
        choice = choice | {"disable_parallel_tool_use": True}
    if choice:
        fields["tool_choice"] = choice
    stop = fields.pop("stop", None)
    if stop:
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop


def _anthropic_tool(tool: Any) -> Any:
    function = _inner(tool, "function")
    if function is None:
        return tool
    schema = function.get("parameters") or {"type": "object"}
    return {"name": function.get("name"), "description": function.get("description") or "", "input_schema": schema}


def _for_ollama(fields: Fields) -> None:
    options = {name: fields.pop(name) for name in _OLLAMA_OPTIONS if name in fields}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if options:
        fields["options"] = options | (_inner(fields, "options") or {})
    response_format = fields.pop("response_format", None)
    if response_format and response_format != {"type": "text"}:
        fields["format"] = (_inner(response_format, "json_schema") or {}).get("schema") or "json"


_TRANSLATIONS: dict[str, Callable[[Fields], None]] = {
    "responses": _for_responses,
    "anthropic": _for_anthropic,
    "ollama": _for_ollama,
}
