"""Units, block sizes and sessions of traces."""

import json
import math

import pytest

from phasescope.profile.model import Profile, Setting
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration

PLAIN = Setting()


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def bailian(chat_id, parent, at_s, tokens, **more):
    lengths = {"input_length": tokens, "output_length": 3}
    return {"chat_id": chat_id, "parent_chat_id": parent, "timestamp": at_s, **lengths, **more}


def test_bailian_is_in_seconds_and_the_user_is_told(read, notes):
    rows = read(lines(bailian(5, -1, 1.5, 32, hash_ids=[1, 2]), bailian(9, 5, 5.5, 48, hash_ids=[1, 2, 3])), "t.jsonl")
    assert [(row.at_s, row.turn, row.parent, row.seen_tokens) for row in rows] == [(0, 1, None, 0), (4, 2, 0, 32)]
    for fact in ("Bailian", "2 requests span 4.00 s, at 0.50 req/s", "in seconds", "16 tokens", "1 later turn"):
        assert fact in notes[0]


@pytest.mark.parametrize(
    ("times", "unit", "span_s"), [((0, 2.5), "s", 2.5), ((0, 2500), None, 2.5), ((1.7e9, 1.7e9 + 2), None, 2)]
)
def test_the_unit_of_a_mooncake_trace(read, times, unit, span_s):
    content = lines(*({"timestamp": at, "input_length": 9} for at in times))
    assert read(content, "t.jsonl", trace_time_unit=unit)[1].at_s == span_s


@pytest.mark.parametrize("size", [1, 16, 64, 100, 512, 2048])
@pytest.mark.parametrize("rounded", [math.ceil, math.floor])
def test_any_block_size_is_found(read, size, rounded):
    lengths = (2100, 4321, 9050)
    rows = [{"timestamp": 0, "input_length": n, "hash_ids": list(range(rounded(n / size)))} for n in lengths]
    assert read(lines(*rows), "t.jsonl")[0].block_tokens == size


@pytest.mark.parametrize("size", [2, 16, 512])
def test_the_reuse_that_is_claimed_is_in_the_text(tmp_path, size):
    path = tmp_path / "t.jsonl"
    rows = [{"timestamp": 0, "input_length": n, "hash_ids": list(range(n // size))} for n in (1024, 2048, 1536)]
    path.write_text(lines(*rows))
    profile = Profile(trace=str(path), trace_block_tokens=size)
    source = Workload(profile, Calibration(), 1)
    prompts = [source.for_row(row, PLAIN) for row in source.trace_rows()]
    first, second, third = (prompt.messages[0]["content"].split() for prompt in prompts)
    common = [[a == b for a, b in zip(other, second, strict=False)].index(False) for other in (first, third)]
    assert [prompt.shared_tokens for prompt in prompts] == [0, *common]


def test_vidur(read):
    rows = read("arrived_at,num_prefill_tokens,num_decode_tokens\n0.5,591,140\n0.625,547,248\n")
    assert [(row.at_s, row.input_tokens, row.output_tokens) for row in rows] == [(0, 591, 140), (0.125, 547, 248)]


@pytest.mark.parametrize(
    "rows",
    [
        [
            {"session_id": "s", "timestamp": 0, "text_input": "One"},
            {"session_id": "s", "delay": 50, "text_input": "Two"},
        ],
        [{"turns": [{"text": "One", "timestamp": 0}, {"text": "Two", "delay": 50}]}],
    ],
)
def test_a_session_with_its_own_text_builds_on_the_real_answer(read, rows):
    first, second = read(lines(*rows), "t.jsonl")
    source = Workload(Profile(), Calibration(), 1)
    opening = source.for_row(first, PLAIN)
    prompt = source.for_row(second, PLAIN, Answered(opening, "Real"))
    assert [message["content"] for message in prompt.messages] == ["One", "Real", "Two"]
    assert (opening.continues, prompt.continues, prompt.turn, second.delay_s) == (True, False, 2, 0.05)
