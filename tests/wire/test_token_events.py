"""Which events stand for a token, and what a reply says of the tokens that they do not hold."""

import pytest

from phasescope.events import Usage
from phasescope.wire.apis import APIS
from tests.wire.streams import DONE, REPLIES, block, chunk, data, line, named, ollama_line, read

WORD = chunk(content="word")
BLANK = chunk(content="")
ROLE = chunk(role="assistant", content="")
END = chunk("stop") + DONE


def counted(tokens, finish=None, **delta):
    return chunk(finish, {"prompt_tokens": 9, "completion_tokens": tokens}, **delta)


def fed(api, *events, max_tokens=0):
    reader = APIS[api].reader(True)
    reader.max_tokens = max_tokens
    outputs = [output for event in events for output in reader.feed(event)]
    return reader, outputs


@pytest.mark.parametrize(
    ("api", "word", "blank"),
    [
        ("chat", WORD, BLANK),
        ("completions", data({"choices": [{"text": "word"}]}), data({"choices": [{"text": ""}]})),
        ("responses", *(named("response.output_text.delta", delta=text) for text in ("word", ""))),
        ("anthropic", block("text_delta", text="word"), block("text_delta", text="")),
        ("ollama", ollama_line(content="word"), ollama_line()),
    ],
)
def test_a_blank_event_is_a_token_after_the_first_output_and_within_the_limit(api, word, blank):
    reader, outputs = fed(api, blank, word, blank, blank, blank, max_tokens=3)
    assert (outputs, reader.blanks_before) == ([(4, 0, 0), (0, 0, 0), (0, 0, 0)], 1)


@pytest.mark.parametrize("event", [ROLE, chunk(), chunk("stop", content=""), chunk("length", content=""), b":\n\n"])
def test_a_role_a_ping_and_an_ending_are_no_tokens(event):
    assert fed("chat", ROLE, WORD, event, max_tokens=9)[1] == [(4, 0, 0)]


def test_a_blank_ending_is_the_last_token_if_that_one_is_missing():
    assert fed("chat", WORD, chunk("length", content=""), max_tokens=2)[1] == [(4, 0, 0), (0, 0, 0)]


def test_a_running_count_decides_which_textless_chunks_are_tokens():
    events = [counted(0, role="assistant", content=""), counted(1, content=""), counted(2, content="word")]
    events += [counted(2, content=""), BLANK, counted(5), counted(6, "stop", content="")]
    reader, outputs = fed("chat", *events)
    assert (outputs, reader.finished_apart) == ([(0, 1, 0), (4, 2, 0), (0, 5, 0), (0, 6, 0)], False)


def test_an_answer_of_only_the_end_of_sequence_is_empty():
    assert read("chat", counted(0, role="assistant"), counted(1, "stop", content=""), DONE).fault.kind == "empty"


def test_a_blank_token_amid_reasoning_does_not_begin_the_answer():
    assert fed("chat", chunk(reasoning="hm"), BLANK, WORD, BLANK)[1] == [(2, 0, 1), (0, 0, 1), (4, 0, 0), (0, 0, 0)]


@pytest.mark.parametrize(
    ("fields", "outputs"),
    [
        ({"content": "", "reasoning_details": [{"type": "reasoning.text", "text": "hm"}]}, [(2, 0, 1)]),
        ({"reasoning": "hm", "reasoning_details": [{"summary": "hm"}]}, [(2, 0, 1)]),
        ({"content": "", "reasoning_details": [{"type": "reasoning.encrypted", "data": "abc"}]}, []),
        ({"thinking": "hm"}, [(2, 0, 1)]),
        ({"reasoning_text": "hm"}, [(2, 0, 1)]),
    ],
)
def test_reasoning_under_other_names(fields, outputs):
    assert fed("chat", chunk(**fields))[1] == outputs


@pytest.mark.parametrize("together", [True, False])
def test_several_choices_are_timed_as_one_stream_until_the_longest_ends(together):
    steps = [[0, 1, 2], [2, 1, 0], [1, 2], [2]]
    events = []
    for step in steps:
        choices = [{"index": index, "delta": {"content": str(index)}} for index in step]
        events += [data({"choices": choices})] if together else [data({"choices": [choice]}) for choice in choices]
    reader, outputs = fed("chat", *events, chunk("stop"))
    assert (len(outputs), reader.other_events, reader.text, reader.finished) == (4, 5, "00", False)


@pytest.mark.parametrize(
    ("more", "output", "reasoning"),
    [
        ({"total_tokens": 50, "reasoning_tokens": 30}, 41, 30),
        ({"total_tokens": 80, "reasoning_tokens": 30}, 71, 30),
        ({"reasoning_tokens": 200}, 41, None),
        ({"total_tokens": 80}, 71, 30),
        ({"total_tokens": 80, "cached_tokens": 30}, 41, None),
    ],
)
def test_reasoning_is_counted_once_whichever_way_the_server_adds_up(more, output, reasoning):
    usage = read("chat", WORD, chunk("stop", {"prompt_tokens": 9, "completion_tokens": 41, **more}), DONE).usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (output, reasoning)


def test_usage_inside_the_choice():
    last = data({"choices": [{"finish_reason": "stop", "usage": {"prompt_tokens": 9, "completion_tokens": 6}}]})
    reading = read("chat", WORD, last, DONE)
    assert (reading.outputs, reading.usage) == ([(4, 0, 0)], Usage(9, 6))


def test_the_times_that_vllm_puts_in_a_response():
    metrics = {"queue_time_ms": 1, "time_to_first_token_ms": 2, "generation_time_ms": 3}
    assert read("responses", named("response.completed", response={"metrics": metrics})).usage == Usage(
        queue_ms=1, prefill_ms=2, decode_ms=3
    )


FAILED_ENDINGS = [
    *(("chat", chunk(reason)) for reason in ("aborted", "insufficient_system_resource", "ERROR", "content_filter")),
    ("anthropic", named("message_delta", delta={"stop_reason": None}) + named("message_stop")),
    ("responses", named("response.incomplete", response={"incomplete_details": {"reason": "content_filter"}})),
    ("ollama", line({"message": {"content": ""}, "done": True, "done_reason": "error"})),
]


@pytest.mark.parametrize(("api", "ending"), FAILED_ENDINGS)
def test_an_ending_that_means_failure(api, ending):
    assert read(api, *REPLIES[api][0][:4], ending).fault.kind == "stream_error"


def test_a_stream_may_open_with_an_unknown_field():
    assert read("chat", b"x-trace: 1\nwhatever\n\n" + WORD + END).outputs == [(4, 0, 0)]
    assert "no credit" in read("chat", b"Denied: no credit\n").fault.message


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (
            "chat",
            [
                chunk(tool_calls=[{"index": 0, "id": "call_0", "function": {"name": "go", "arguments": '{"a"'}}]),
                chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
            ],
        ),
        (
            "responses",
            [
                named("response.output_item.added", output_index=1, item={"call_id": "call_0", "name": "go"}),
                named("response.function_call_arguments.delta", output_index=1, delta='{"a": 1}'),
            ],
        ),
        (
            "anthropic",
            [
                named("content_block_start", index=0, content_block={"id": "call_0", "name": "go", "input": {}}),
                block("input_json_delta", partial_json='{"a": 1}'),
            ],
        ),
        ("ollama", [ollama_line(tool_calls=[{"function": {"name": "go", "arguments": {"a": 1}}}])]),
    ],
)
def test_tool_calls_are_kept_in_the_form_of_chat(api, events):
    reader, _ = fed(api, *events)
    call = {"id": "call_0", "type": "function", "function": {"name": "go", "arguments": '{"a": 1}'}}
    assert (reader.tool_calls, reader.has_tool_call) == ([call], True)
