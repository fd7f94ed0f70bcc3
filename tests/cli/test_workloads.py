"""Sessions, tool calls and images, as the server gets them."""

import json

from tests.fake_server import DONE, FakeServer, event
from tests.program import BARE


def test_a_traces_later_turn_waits_for_the_answer_and_the_think_time(phasescope, tmp_path):
    rows = []
    for session in "ab":
        rows.append({"session_id": session, "timestamp": 0, "text_input": session, "output_length": 2})
        rows.append({"session_id": session, "delay": 200, "text_input": "more", "output_length": 2})
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with FakeServer(ttft_s=0.2) as server:
        phasescope(f"run {server.url} {BARE} --trace t.jsonl --workers 2")
    sent = {" ".join(request.words): request for request in server.requests}
    assert set(sent) == {"a", "b", "a word word more", "b word word more"}
    assert sent["a word word more"].at - sent["a"].at >= 0.39


def test_a_tool_call_goes_back_with_a_result(phasescope):
    def call_a_tool(request):
        call = {"index": 0, "id": "c1", "function": {"name": "find", "arguments": '{"a": 1}'}}
        request.begin()
        request.write(event(choices=[{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]) + DONE)
        request.write(b"")
        return True

    with FakeServer(call_a_tool) as server:
        phasescope(f"run {server.url} {BARE} -c 1 -n 2 --turns 2")
    _, reply, result = server.requests[1].body["messages"]
    assert reply["tool_calls"][0]["function"] == {"name": "find", "arguments": '{"a": 1}'}
    assert (result["role"], result["tool_call_id"]) == ("tool", "c1")


def test_a_trace_that_ends_in_the_warm_up_says_so(phasescope, tmp_path):
    rows = ({"timestamp": 100 * index, "input_length": 20, "output_length": 2} for index in range(2))
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with FakeServer() as server:
        outcome = phasescope(f"run {server.url} {BARE} --trace t.jsonl --trace-time-unit ms --warmup 30s")
    assert "Shorten --warmup" in outcome.warnings["all_warmup"]


def test_users_of_a_trace_are_primed_outside_the_figures_and_saved_as_users(phasescope, tmp_path):
    rows = (
        {"session_id": session, "timestamp": 900 * session + 300 * turn, "delay": 200 * bool(turn), "output_length": 6}
        | {"input_length": 64 * (2 + turn), "hash_ids": [0, *range(10 * session + 1, 10 * session + 2 + turn)]}
        for session in range(2)
        for turn in range(3)
    )
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with FakeServer() as server:
        outcome = phasescope(
            f"run {server.url} {BARE} --trace t.jsonl --users 3 -n 9 --workers 2 --save-profile p.toml"
        )
    assert [request.asked for request in server.requests[:4]] == [4, 4, 4, 6]
    assert (outcome["levels.0.label"], outcome["requests.ok"], outcome["output_length.min"]) == ("3 users", 9, 6)
    assert "think time: the trace's" in outcome.out
    assert "users = 3" in (tmp_path / "p.toml").read_text()


def test_a_repeat_plays_a_trace_again_with_new_text(phasescope, tmp_path):
    rows = ({"timestamp": 10 * row, "input_length": 20 + row, "output_length": 2, "hash_ids": [1]} for row in range(3))
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with FakeServer() as server:
        outcome = phasescope(f"run {server.url} {BARE} --trace t.jsonl --repeat 2")
    assert (outcome["levels.0.repeats"], outcome["requests.ok"]) == (2, 6)
    assert len({tuple(request.words[:4]) for request in server.requests[:3]}) == 1
    assert len({tuple(request.words[:4]) for request in server.requests}) == 2
