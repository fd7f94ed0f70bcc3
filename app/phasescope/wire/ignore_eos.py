"""What is known of ignore_eos: which requests it breaks, and when it forces an answer's length."""

import re
from typing import Any

from phasescope.wire.faults import Fault
from phasescope.wire.values import dig

# A grammar has no token to offer past its end.
_GRAMMARS = (
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structural_tag",
    "json_schema",
    "grammar",
    "regex",
    "ebnf",
)
_STOPS = ("stop", "stop_token_ids", "stop_regex")
_HARMONY_MODEL = re.compile("gpt[-_]?oss", re.IGNORECASE)
_PARSER_SIGNS = re.compile("unexpected token|harmony|grammar|FSM|pars(e|ing)", re.IGNORECASE)
_OTHER_CAUSES = re.compile(
    "overload|queue|capacity|memory|cache|context|busy|abort|time.?out|timed out|shut|dead|died|finish reason"
    "|connect|upstream|backend|worker|response body",  # a router that lost its worker
    re.IGNORECASE,
)


def breaks_model(*names: str) -> bool:
    """The parser of gpt-oss's harmony format fails on any token after the end of the turn."""
    return any(_HARMONY_MODEL.search(name) for name in names)


def breaks_request(body: dict[str, Any]) -> bool:
    """Structured output and tool calls are parsed, and what follows their end is not valid."""
    output_format = dig(body, "response_format", "type") or dig(body, "text", "format", "type")
    may_call = bool(body.get("tools") or body.get("functions")) and body.get("tool_choice") != "none"
    return may_call or output_format not in (None, "text") or any(body.get(name) for name in _GRAMMARS)


def forces_length(body: dict[str, Any]) -> bool:
    """On a server that obeys the field."""
    return body.get("ignore_eos") is True and not breaks_request(body) and not any(body.get(name) for name in _STOPS)


def may_have_caused(fault: Fault, mid_answer: bool) -> bool:
    if fault.kind not in ("stream_error", "http_400", "http_500") or _OTHER_CAUSES.search(fault.message):
        return False
    return mid_answer or bool(_PARSER_SIGNS.search(fault.message))
