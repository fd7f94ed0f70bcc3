"""What a reply says of itself: figures that cannot be true, and the name of its model."""

import pytest

from phasescope.events import Usage
from phasescope.wire.apis import APIS
from phasescope.wire.faults import Fault
from phasescope.wire.ignore_eos import may_have_caused
from phasescope.wire.precedent import Precedent, same_model
from tests.wire.streams import DONE, chunk, data, line, named, read


@pytest.mark.parametrize(
    ("more", "kept"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 10}}, Usage(9, 5, impossible=True)),
        ({"prompt_tokens_details": {"cached_tokens": -3}}, Usage(9, 5, impossible=True)),
        ({"completion_tokens_details": {"reasoning_tokens": 6}}, Usage(9, 5, impossible=True)),
        ({"completion_tokens": -5}, Usage(9, impossible=True)),
        ({"prompt_tokens": 10**12}, Usage(None, 5, impossible=True)),
        ({"completion_tokens_details": {"reasoning_tokens": 6}, "total_tokens": 20}, Usage(9, 11, None, 6)),
        ({"prompt_tokens_details": {"cached_tokens": 10}, "total_tokens": 24}, Usage(19, 5, 10)),
    ],
)
def test_a_count_that_cannot_be_true_is_left_out_unless_the_total_explains_it(more, kept):
    usage = {"prompt_tokens": 9, "completion_tokens": 5} | more
    assert read("chat", chunk(content="a"), chunk("stop", usage), DONE).usage == kept


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("responses", named("response.completed", response={"usage": {"input_tokens": -9, "output_tokens": 5}})),
        ("anthropic", named("message_delta", usage={"input_tokens": -9, "output_tokens": 5})),
        ("ollama", line({"done": True, "eval_count": 5, "eval_duration": -1})),
    ],
)
def test_a_negative_figure_is_noticed_on_every_api(api, event):
    assert read(api, event).usage == Usage(None, 5, impossible=True)


@pytest.mark.parametrize(
    ("asked", "named_as", "same"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", True),
        ("Qwen/Qwen3-8B", "/models/qwen3-8b/", True),
        ("smol", "C:\\models\\Smol.gguf", True),
        ("llama3", "llama3:latest", True),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", False),
        ("llama3:70b", "llama3:8b", False),
        ("claude-opus-4", "claude-opus-4-1", False),
    ],
)
def test_dates_paths_and_case_make_no_other_model(asked, named_as, same):
    assert same_model(asked, named_as) is same


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", data({"model": "backup", "choices": [{"delta": {"content": "a"}}]})),
        ("completions", data({"model": "backup", "choices": [{"text": "a"}]})),
        ("responses", named("response.created", response={"model": "backup"})),
        ("anthropic", named("message_start", message={"model": "backup"})),
        ("ollama", line({"model": "backup", "message": {"content": "a"}, "done": False})),
    ],
)
def test_a_reply_from_another_model_fails_before_any_output(api, event):
    reader = APIS[api].reader(False)
    reader.accepts_model = lambda name: name == "m"
    assert not reader.feed(event)
    assert reader.fault.kind == "other_model"


@pytest.mark.parametrize(
    ("asked", "accepted"), [("m", [True, False, True, False]), ("openrouter/auto", [True, True, True, True])]
)
def test_the_first_name_is_an_alias_until_the_asked_one_comes(asked, accepted):
    precedent = Precedent()
    assert [precedent.accepts(asked, name) for name in ("a", "b", "m", "a")] == accepted


@pytest.mark.parametrize(
    ("message", "mid_answer", "blamed"),
    [
        ("Unexpected token 200002", False, True),
        ("Internal error", True, True),
        ("Internal error", False, False),
        ("The KV cache is full", True, False),
        ("Stream error: error reading a body from connection", True, False),
    ],
)
def test_ignore_eos_is_not_blamed_for_an_error_with_another_cause(message, mid_answer, blamed):
    assert may_have_caused(Fault("stream_error", message), mid_answer) is blamed
