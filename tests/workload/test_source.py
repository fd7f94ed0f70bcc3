import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.errors import InputError
from phasescope.profile.model import LogNormal, Profile, RequestClass, Setting, Stage, Uniform
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration, Writer
from phasescope.workload.trace_formats import TraceRow
from phasescope.workload.validate import check_fit

PLAIN = Setting()


def workload(calibration=None, nonce=1, worker=0, workers=1, classes=None, **fields):
    profile = Profile(seed=5, classes=classes or (RequestClass(**fields),))
    return Workload(profile, calibration or Calibration(), nonce, worker, workers)


def words(prompt):
    return " ".join(message["content"] for message in prompt.messages).split()


def common(one, other):
    return next(n for n, (a, b) in enumerate(zip(words(one), words(other), strict=False)) if a != b)


def take(source, count, setting=PLAIN):
    return [source.first(setting) for _ in range(count)]


def test_the_seed_fixes_lengths_and_the_nonce_makes_the_text_new():
    one, other = take(workload(nonce=1), 20), take(workload(nonce=2), 20)
    assert [(p.input_tokens, p.output_tokens) for p in one] == [(p.input_tokens, p.output_tokens) for p in other]
    assert len({tuple(words(prompt)[:4]) for prompt in one + other}) == 40


def test_workers_and_the_preflight_send_different_prompts():
    prompts = [take(workload(worker=worker, workers=3), 100) for worker in range(3)]
    writer = Writer(1)
    openings = [" ".join(words(prompt)[:4]) for share in prompts for prompt in share]
    assert len({*openings, *(writer.prompt(serial, 4) for serial in range(100))}) == 400


def test_lengths_follow_the_calibration_and_the_scales():
    source = workload(Calibration(30, 1.25), input_tokens=515, output_tokens=10)
    prompt = source.first(Setting(input_scale=2, output_scale=0.5))
    assert (len(words(prompt)), prompt.input_tokens, prompt.output_tokens) == (800, 1030, 5)


def test_the_setting_replaces_the_weights():
    source = workload(classes=(RequestClass("chat", 3), RequestClass("rag", 1)))
    assert 700 < Counter(prompt.class_index for prompt in take(source, 1000))[0] < 800
    assert {prompt.class_index for prompt in take(source, 50, Setting(mix={"chat": 0}))} == {1}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 60), st.floats(0.8, 2), st.integers(0, 2000))
def test_every_prompt_fits_the_context(input_tokens, output_tokens, overhead, per_word, prefix):
    fields = {"input_tokens": input_tokens, "output_tokens": output_tokens, "prefix_tokens": prefix}
    source = workload(Calibration(overhead, per_word, 2048), **fields)
    row = TraceRow(0, input_tokens, output_tokens, (1, 2), 512)
    for prompt in (source.first(PLAIN), source.for_row(row, PLAIN), source.long_prompt(input_tokens)):
        assert prompt.input_tokens == round(overhead + per_word * len(words(prompt)))
        assert prompt.input_tokens + prompt.output_tokens < 2048
        assert prompt.clipped or prompt.input_tokens >= input_tokens - 1


def test_the_input_gives_way_before_the_output():
    prompt = workload(Calibration(context_tokens=1000), input_tokens=5000, output_tokens=300).first(PLAIN)
    assert (prompt.input_tokens, prompt.output_tokens, prompt.clipped) == (686, 300, True)
    prompt = workload(Calibration(context_tokens=1000), input_tokens=100, output_tokens=5000).first(PLAIN)
    assert (prompt.input_tokens, prompt.output_tokens, prompt.clipped) == (100, 886, True)


def test_a_prefix_is_shared_by_workers_but_not_by_runs():
    fields = {"input_tokens": 1000, "prefix_tokens": 600}
    first, second = take(workload(workers=2, **fields), 2)
    assert (len(words(first)), first.shared_tokens, second.shared_tokens) == (1000, 0, 600)
    assert common(first, second) == common(first, workload(worker=1, workers=2, **fields).first(PLAIN)) == 600
    assert common(first, workload(nonce=2, **fields).first(PLAIN)) == 0


def test_each_class_has_its_own_pool_of_prefixes():
    classes = tuple(RequestClass(name, prefix_tokens=20, prefix_pool=3) for name in "ab")
    prompts = take(workload(classes=classes), 200)
    assert len({tuple(words(prompt)[:20]) for prompt in prompts}) == 6
    assert sum(prompt.shared_tokens == 0 for prompt in prompts) == 6


def test_a_conversation_carries_the_answers_and_ends():
    source = workload(input_tokens=100, prefix_tokens=60, turns=3, think_time_s=0.5)
    first = source.first(PLAIN)
    second = source.following(Answered(first, "An answer", used_tokens=130), PLAIN)
    third = source.following(Answered(second, "", used_tokens=None), PLAIN)
    assert second.messages[:2] == [*first.messages, {"role": "assistant", "content": "An answer"}]
    assert (second.input_tokens, second.shared_tokens, second.think_time_s) == (170, 130, 0.5)
    assert [(p.turn, len(p.messages), p.continues) for p in (first, second, third)] == [
        (1, 1, True),
        (2, 3, True),
        (3, 5, False),
    ]
    assert third.messages[3]["content"]
    assert source.following(Answered(third, "Bye", used_tokens=300), PLAIN) is None


def test_a_conversation_that_outgrows_the_context_starts_anew():
    source = workload(Calibration(context_tokens=500), input_tokens=100, output_tokens=50, turn_tokens=10, turns=9)
    first = source.first(PLAIN)
    assert source.following(Answered(first, "a", used_tokens=400), PLAIN).input_tokens == 410
    assert source.following(Answered(first, "a", used_tokens=450), PLAIN) is None


def test_the_order_of_answers_does_not_change_a_conversations_lengths():
    lengths = []
    for order in ((0, 1), (1, 0)):
        source = workload(turns=2)
        firsts = take(source, 2)
        lengths.append(
            {n: source.following(Answered(firsts[n], "a", used_tokens=1), PLAIN).input_tokens for n in order}
        )
    assert lengths[0] == lengths[1]


def test_a_share_of_users_hang_up_mid_answer_and_do_not_return():
    prompts = take(workload(hang_up=0.2, output_tokens=4, turns=2), 1000)
    leavers = [prompt for prompt in prompts if prompt.hang_up_after]
    assert 160 < len(leavers) < 240
    assert {prompt.hang_up_after for prompt in leavers} == {1, 2, 3}
    assert all(prompt.continues == (prompt.hang_up_after is None) for prompt in prompts)


def test_equal_leading_blocks_are_equal_text_in_every_worker():
    one = workload(workers=2).for_row(TraceRow(0, 1500, 9, (0, 1, 2), 512), PLAIN)
    other = workload(worker=1, workers=2).for_row(TraceRow(0, 1400, 9, (0, 1, 7), 512, seen_tokens=1024), PLAIN)
    assert (len(words(one)), len(words(other)), common(one, other), other.shared_tokens) == (1500, 1400, 1024, 1024)


def test_rows_with_no_blocks_share_nothing():
    source = workload()
    assert common(*(source.for_row(TraceRow(0, 100, 9), PLAIN) for _ in range(2))) == 0


@pytest.mark.parametrize(
    ("kind", "setting", "fits"),
    [
        (RequestClass(input_tokens=2000, output_tokens=48), PLAIN, True),
        (RequestClass(input_tokens=2000, output_tokens=49), PLAIN, False),
        (RequestClass(input_tokens=1100), Setting(input_scale=2), False),
        (RequestClass(input_tokens=3000), Setting(input_scale=0.5), True),
        (RequestClass(input_tokens=3000), Setting(mix={"default": 0}), True),
        (RequestClass(input_tokens=Uniform(3000, 4000)), PLAIN, False),
        (RequestClass(input_tokens=LogNormal(1000, 9000)), PLAIN, True),
        (RequestClass(dataset="d", output_tokens=3000), PLAIN, False),
    ],
)
def test_only_a_length_that_never_fits_is_refused(kind, setting, fits):
    profile = Profile(classes=(kind,), stages=(Stage(setting),))
    if fits:
        assert check_fit(profile, 2048) is None
    else:
        with pytest.raises(InputError, match=r"context length is 2048\. Lower .*--output-tokens"):
            check_fit(profile, 2048)


def test_a_tool_call_stays_in_the_history_and_gets_a_result():
    source = workload(turns=2, turn_tokens=20)
    cut_off = {"id": "c1", "function": {"name": "find", "arguments": '{"what": "zeb'}}
    whole = {"function": {"name": "find", "arguments": '{"a": 1}'}}
    _, reply, *results = source.following(Answered(source.first(PLAIN), "", (cut_off, whole)), PLAIN).messages
    arguments = [json.loads(call["function"]["arguments"]) for call in reply["tool_calls"]]
    assert arguments == [{"input": '{"what": "zeb'}, {"a": 1}]
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in reply["tool_calls"]]
    assert [(result["role"], len(result["content"].split())) for result in results] == [("tool", 20), ("tool", 1)]


def test_a_limit_on_the_prompt_alone_clips_or_refuses():
    prompt = workload(Calibration(max_input_tokens=1000), input_tokens=5000, output_tokens=3000).first(PLAIN)
    assert (prompt.input_tokens, prompt.output_tokens, prompt.clipped) == (986, 3000, True)
    with pytest.raises(InputError, match="takes at most 1000"):
        check_fit(Profile(classes=(RequestClass(input_tokens=1001),)), None, 1000)
