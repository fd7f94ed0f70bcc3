"""Reasoning between tags in the text, and reasoning that goes back with a tool call."""

import pytest

from phasescope.wire.api import Dialect
from phasescope.wire.apis import APIS
from phasescope.workload.messages import continued, user_message
from tests.wire.streams import block, chunk, data, named, ollama_line

TEXT_EVENT = {
    "chat": lambda text: chunk(content=text),
    "completions": lambda text: data({"choices": [{"text": text}]}),
    "responses": lambda text: named("response.output_text.delta", delta=text),
    "anthropic": lambda text: block("text_delta", text=text),
    "ollama": lambda text: ollama_line(content=text),
}
CALL = {"index": 0, "id": "c", "function": {"name": "go", "arguments": "{}"}}


def fed(api, events, keep_text=True):
    reader = APIS[api].reader(keep_text)
    for event in events:
        reader.feed(event)
    return reader


@pytest.mark.parametrize("api", TEXT_EVENT)
@pytest.mark.parametrize(
    ("pieces", "thought_events", "answer"),
    [
        ("<think>|a|</think>|\n\n|b| c", 4, "b c"),
        ("\n|<|th|ink>a|b</|think|>c", 6, "c"),
        ("a| b|</think>|c", 3, "c"),
        ("<think>|a| b", 3, ""),
        ("<think>a</think>b", 0, "b"),
        ("<think>|</think>|a|</think>|b", 2, "a</think>b"),
        ("<|html>| a <| b", 0, "<html> a < b"),
        ("Use |<think>| and |</think>|.", 0, "Use <think> and </think>."),
    ],
)
def test_text_between_think_tags_is_reasoning(api, pieces, thought_events, answer):
    reader = fed(api, map(TEXT_EVENT[api], pieces.split("|")))
    assert (reader.thought_events, reader.text) == (thought_events, answer)


def test_no_part_of_a_tag_takes_the_quick_path():
    pieces = ["so", "</", "think", ">", "\n", "b"]
    quick = [bool(fed("chat", map(TEXT_EVENT["chat"], pieces[:n]), False).form()) for n in range(1, 7)]
    assert quick == [True, False, False, False, False, True]


def next_body(api, events):
    reader = fed(api, events)
    history = [user_message("q")]
    messages = continued(history, reader.text, reader.tool_calls, history, synthetic=True, reasoning=reader.reasoning)
    return APIS[api].body("m", messages, 16, Dialect())


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "reasoning_text", "thinking"])
def test_reasoning_goes_back_in_its_own_field_and_only_with_a_tool_call(field):
    thoughts = [chunk(**{field: "hm"}), chunk(**{field: "m"})]
    assert next_body("chat", [*thoughts, chunk(tool_calls=[CALL])])["messages"][1][field] == "hmm"
    assert next_body("chat", [*thoughts, chunk(content="a")])["messages"][1] == {"role": "assistant", "content": "a"}


def test_signed_details_and_tagged_text_go_back_whole():
    details = [
        {"type": "reasoning.text", "index": 0, **more} for more in ({"text": "h"}, {"text": "m", "signature": "s"})
    ]
    signed = CALL | {"extra_content": {"google": {"thought_signature": "g"}}}
    events = [*(chunk(reasoning_details=[detail]) for detail in details), chunk(tool_calls=[signed])]
    reply = next_body("chat", events)["messages"][1]
    assert reply["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "hm", "signature": "s"}]
    assert reply["tool_calls"][0]["extra_content"] == signed["extra_content"]
    tagged = next_body("chat", [chunk(content="<think>hm</think>"), chunk(tool_calls=[CALL])])
    assert tagged["messages"][1]["content"] == "<think>hm</think>"


def test_anthropic_gets_its_thinking_blocks_before_the_call():
    redacted = {"type": "redacted_thinking", "data": "x"}
    events = [
        block("thinking_delta", thinking="hm"),
        block("signature_delta", signature="s"),
        named("content_block_start", index=1, content_block=redacted),
        named("content_block_start", index=2, content_block={"type": "tool_use", "id": "c", "name": "go"}),
    ]
    assert next_body("anthropic", events)["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        redacted,
        {"type": "tool_use", "id": "c", "name": "go", "input": {}},
    ]


def test_responses_gets_its_reasoning_item_before_the_call():
    item = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"}
    events = [
        named("response.output_item.done", output_index=0, item=item),
        named("response.output_item.added", output_index=1, item={"call_id": "c", "name": "go"}),
    ]
    _, reasoning, call, _ = next_body("responses", events)["input"]
    assert (reasoning, call["type"]) == (item, "function_call")


def test_ollama_gets_its_thinking():
    events = [ollama_line(thinking="hm"), ollama_line(tool_calls=[CALL])]
    assert next_body("ollama", events)["messages"][1]["thinking"] == "hm"
