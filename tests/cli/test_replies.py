"""Replies that look like successes and are not, and what phasescope's own ignore_eos does to a server."""

import asyncio
import itertools

import pytest

from tests.fake_server import DONE, FakeServer, event, token
from tests.program import BARE

QUICK = {"ttft_s": 0.001, "gap_s": 0}
LOAD = "--input-tokens 60 --output-tokens 50"


def reply(request, *events, tokens, finish="stop"):
    usage = {"prompt_tokens": 7 + len(request.words), "completion_tokens": tokens}
    body = b"".join(events) + token("", finish) + event(choices=[], usage=usage) + DONE
    return request.answer(200, body, content_type="text/event-stream")


def delta(model=None, **fields):
    return event(model=model, choices=[{"delta": fields}])


def is_load(request):
    return request.asked == 50 and len(request.words) > 20


def asks_for_one_word(request):
    return "OK" in request.words


@pytest.mark.parametrize(("obeys", "errors"), [(True, {"cut_short": 2}), (False, {})])
def test_an_early_stop_fails_only_where_the_server_obeys_ignore_eos(phasescope, obeys, errors):
    cuts = itertools.cycle([True, False, False])

    def script(request):
        if asks_for_one_word(request) and not obeys:
            return reply(request, token(), tokens=1)
        return is_load(request) and next(cuts) and reply(request, token() * 45, tokens=45)

    with FakeServer(script, **QUICK) as server:
        run = phasescope(f"run {server.url} {LOAD} -n 6")
    assert {error["kind"]: error["count"] for error in run["errors"]} == errors


def harmony_error(request):
    return reply(request, token(), event(error={"message": "Unexpected token 200002"}), tokens=1)


def test_ignore_eos_is_left_out_where_the_preflight_finds_that_it_breaks_answers(phasescope):
    def script(request):
        return request.body.get("ignore_eos") and request.asked > 30 and harmony_error(request)

    with FakeServer(script, **QUICK) as server:
        assert phasescope(f"run {server.url} {LOAD} -n 2")["requests.ok"] == 2


def test_the_hint_names_ignore_eos_where_it_breaks_only_the_load(phasescope):
    with FakeServer(lambda request: is_load(request) and harmony_error(request), **QUICK) as server:
        hint = phasescope(f"run {server.url} {LOAD} -n 1", status=3)["errors.0.hint"]
    assert "ignore_eos" in hint
    assert "overload" not in hint


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        ("--model openai/gpt-oss-20b", None),
        ("""--extra-body '{"response_format": {"type": "json_object"}}'""", None),
        ("""--extra-body '{"tools": [{"type": "function"}]}'""", None),
        ("""--extra-body '{"tools": [{"type": "function"}], "ignore_eos": true}'""", True),
    ],
)
def test_ignore_eos_is_not_added_where_it_is_known_to_break(phasescope, flags, sent):
    with FakeServer(**QUICK) as server:
        phasescope(f"run {server.url} {LOAD} -n 1 {flags}")
    assert server.requests[-1].body.get("ignore_eos") is sent


def test_a_fallbacks_answers_fail_and_stay_out_of_the_figures(phasescope):
    names = itertools.cycle(["M-2025-01-31", "backup"])
    with FakeServer(lambda request: reply(request, delta(next(names), content=" a") * 5, tokens=5)) as server:
        run = phasescope(f"run {server.url} {BARE} -n 4 --output-tokens 5")
    assert (run["requests.ok"], run["errors.0.kind"], run["tokens.output"]) == (2, "other_model", 10)
    assert "2 answers came from backup" in run.warnings["other_model"]


def test_a_name_that_every_reply_has_may_be_an_alias(phasescope):
    with FakeServer(lambda request: reply(request, delta("llama", content=" a") * 5, tokens=5)) as server:
        run = phasescope(f"run {server.url} {BARE} -n 2 --output-tokens 5")
    assert run["requests.ok"] == 2
    assert "came from llama" in run.warnings["other_model"]


@pytest.mark.parametrize(
    "thought", [delta(reasoning=" a") * 190, token(" a") * 189 + token("</think>")], ids=["field", "tag"]
)
def test_reasoning_is_not_counted_in_the_next_turns_history(phasescope, thought):
    with FakeServer(lambda request: reply(request, thought, token() * 10, tokens=200)) as server:
        run = phasescope(f"run {server.url} {BARE} -n 2 --turns 2 --input-tokens 100 --output-tokens 200")
    assert server.requests[1].body["messages"][1]["content"].split() == ["word"] * 10
    assert run["turns.1.reusable_share"] == pytest.approx(0.54, abs=0.05)
    assert "prompts_cut" not in run.warnings


def test_the_first_answer_comes_after_the_closing_tag(phasescope):
    async def script(request):
        request.begin()
        for piece in ("so", " a", " b", "</", "think", ">"):
            request.write(token(piece))
            await asyncio.sleep(0.05)
        request.write(token(finish="length") + DONE)
        return request.write(b"") or True

    with FakeServer(script) as server:
        run = phasescope(f"run {server.url} {BARE} -n 1 --output-tokens 7")
    assert run["first_answer_ms.max"] == run["e2e_ms.max"] >= 300


def test_a_search_ends_where_a_gateway_begins_to_turn_users_away(phasescope):
    def gateway(request):
        return server.open > 2 and request.refuse(429, "Too many at once.", {"Retry-After": "30"})

    with FakeServer(gateway) as server:
        run = phasescope(f"search {server.url} {BARE} -c 2 --max 3 -d 0.6s --output-tokens 5 --slo ttft=5s")
    assert (run["search.best"], run["search.first_failing"]) == (2, 3)
