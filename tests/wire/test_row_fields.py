import pytest

from phasescope.wire.apis import APIS

SCHEMA = {"type": "object"}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
ROW = {
    "tools": TOOLS,
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    "top_p": 0.5,
}
FORMS = {
    "chat": ROW,
    "responses": {
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "f"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}},
        "top_p": 0.5,
    },
    "anthropic": {
        "tools": [{"name": "f", "description": "", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "top_p": 0.5,
    },
    "ollama": {"tools": TOOLS, "format": SCHEMA, "options": {"top_p": 0.5}},
}


@pytest.mark.parametrize("api", FORMS)
def test_a_rows_fields_take_the_apis_form(api):
    assert APIS[api].in_own_form(ROW) == FORMS[api]
