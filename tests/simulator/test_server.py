import asyncio
import io
import json

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from phasescope.simulator.chat import NATURAL_ANSWER_TOKENS
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.server import MAX_BODY_BYTES, serving
from tests.simulator.loads import config, cost, simulated

CHAT = "/v1/chat/completions"
FAST = cost(step_ms=0.2, stream_ms=0, prompt_step_ms=0)
ENDLESS = {"max_tokens": 100_000, "ignore_eos": True}


@pytest.fixture
async def url():
    async with serving(Fleet(config(), FAST)) as address:
        yield address


@pytest.fixture
async def http(url):
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(30)) as session:
        yield session


def body(text="one two three", **fields):
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "stream": True, "stream_options": {"include_usage": True}} | fields


async def events(reply):
    *data, done, rest = (await reply.text()).split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in data]


async def chat(http, *args, **fields):
    return await events(await http.post(CHAT, json=body(*args, **fields)))


async def metrics(http):
    families = text_string_to_metric_families(await (await http.get("/metrics")).text())
    return {sample.name.removeprefix("vllm:"): sample.value for family in families for sample in family.samples}


async def test_a_stream_has_a_role_a_chunk_for_each_token_and_usage(http):
    role, *tokens, last = await chat(http, max_tokens=3)
    assert role["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert [len(token["choices"][0]["delta"]["content"].split()) for token in tokens] == [1, 1, 1]
    assert [token["choices"][0]["finish_reason"] for token in tokens] == [None, None, "length"]
    assert last["choices"] == []
    assert (last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]) == (6, 3)


async def test_usage_comes_only_as_asked(http):
    assert not any("usage" in event for event in await chat(http, max_tokens=2, stream_options=None))
    options = {"include_usage": True, "continuous_usage_stats": True}
    running = await chat(http, max_tokens=2, stream_options=options)
    assert [event["usage"]["completion_tokens"] for event in running] == [0, 1, 2, 2]


@pytest.mark.parametrize(
    ("fields", "tokens", "reason"),
    [
        ({}, NATURAL_ANSWER_TOKENS, "stop"),
        ({"max_tokens": 300}, NATURAL_ANSWER_TOKENS, "stop"),
        ({"max_tokens": 300, "ignore_eos": True}, 300, "length"),
        ({"max_tokens": 9, "max_completion_tokens": 1}, 1, "length"),
    ],
)
async def test_where_an_answer_ends(http, fields, tokens, reason):
    _, *answer, _ = await chat(http, **fields)
    assert (len(answer), answer[-1]["choices"][0]["finish_reason"]) == (tokens, reason)


async def test_the_next_turn_finds_the_conversation_in_the_cache(http):
    first = body("word " * 97, max_tokens=61, stream=False)
    answer = (await (await http.post(CHAT, json=first)).json())["choices"][0]["message"]
    question = {"role": "user", "content": [{"type": "text", "text": "go on"}, {"type": "image_url"}]}
    *_, last = await chat(http, messages=[*first["messages"], answer, question], max_tokens=1)
    assert last["usage"]["prompt_tokens_details"]["cached_tokens"] == 160
    *_, last = await chat(http, "other " + "word " * 97, max_tokens=1)
    assert last["usage"]["prompt_tokens_details"]["cached_tokens"] == 0

    page = await metrics(http)
    assert (page["prefix_cache_hits_total"], page["prefix_cache_queries_total"]) == (160, 100 + 167 + 101)
    assert page["request_queue_time_seconds_count"] == page["request_prefill_time_seconds_count"] == 3


@pytest.mark.parametrize(
    ("sent", "status", "words"),
    [
        (b"", 400, "not a chat completion"),
        (b"[]", 400, "Expected `object`"),
        (b'{"messages": [{"role": "\xff"}]}', 400, "chat completion"),
        (b'{"prompt": "hi"}', 400, "messages"),
        (body(messages=[]), 400, "messages"),
        (body(max_tokens=0), 400, "max_tokens"),
        (body(max_tokens="many"), 400, "max_tokens"),
        (body(max_tokens=131_070), 400, "maximum context length is 131072"),
        (body("word " * 131_072), 400, "maximum context length is 131072"),
        (body(model="other"), 404, "sim-70b"),
    ],
)
async def test_a_wrong_body_is_refused_with_the_cause(http, sent, status, words):
    reply = await http.post(CHAT, data=sent if isinstance(sent, bytes) else json.dumps(sent))
    assert reply.status == status
    assert words in (await reply.json())["error"]["message"]


async def test_a_huge_body_is_refused_with_the_limit(http):
    reply = await http.post(CHAT, data=io.BytesIO(bytes(MAX_BODY_BYTES + 1)))
    assert reply.status == 413
    assert "16 MiB" in await reply.text()


async def test_every_reply_names_the_simulator(http):
    replies = [await http.get(path) for path in ("/v1/models", "/health", "/metrics", "/simulator", "/nothing", CHAT)]
    replies.append(await http.post(CHAT, json=body(max_tokens=1)))
    assert [reply.status for reply in replies] == [200, 200, 200, 200, 404, 405, 200]
    assert {reply.headers["Server"] for reply in replies} == {"phasescope-simulator"}
    [model] = (await replies[0].json())["data"]
    assert (model["id"], model["owned_by"], model["max_model_len"]) == ("sim-70b", "phasescope-simulator", 131_072)


async def test_a_proxy_that_speaks_http_1_0_gets_no_chunk_framing(url):
    async with aiohttp.ClientSession(url, version=aiohttp.HttpVersion10) as http:
        assert len(await chat(http, max_tokens=3)) == 5


async def test_a_probe_over_http_2_is_refused_without_a_traceback(url, caplog):
    reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
    writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert not caplog.records


async def test_a_hang_up_frees_the_slot(http):
    await http.post("/simulator", json={"batch_limit": 1})
    holder = await http.post(CHAT, json=body(**ENDLESS))
    queued = await http.post(CHAT, json=body(max_tokens=1))
    page = await metrics(http)
    assert (page["num_requests_running"], page["num_requests_waiting"]) == (1, 1)
    holder.close()
    assert len(await events(queued)) == 3
    page = await metrics(http)
    assert page["num_requests_running"] == page["kv_cache_usage_perc"] == 0
    assert page["request_queue_time_seconds_count"] == 1  # the holder did not run to its end


async def test_switches_change_one_at_a_time(http):
    defaults = {"chunked_prefill": False, "separate_workers": False, "batch_limit": 32, "cache_tokens": 262_144}
    assert await (await http.get("/simulator")).json() == defaults
    await http.post("/simulator", json={"chunked_prefill": True})
    reply = await http.post("/simulator", json={"batch_limit": 4})
    assert await reply.json() == defaults | {"chunked_prefill": True, "batch_limit": 4}


@pytest.mark.parametrize("wrong", [{"batch_limit": 0}, {"cache_tokens": 1}, {"chunked": True}, {"batch_limit": "8"}])
async def test_a_wrong_switch_changes_nothing(http, wrong):
    reply = await http.post("/simulator", json={"separate_workers": True} | wrong)
    assert reply.status == 400
    assert next(iter(wrong)) in (await reply.json())["error"]["message"].partition("Send")[0]
    assert not (await (await http.get("/simulator")).json())["separate_workers"]


async def test_a_request_larger_than_the_cache_fails_whether_it_runs_or_arrives(http):
    running = await http.post(CHAT, json=body(**ENDLESS))
    await http.post("/simulator", json={"cache_tokens": 1024})
    *_, last = await events(running)
    assert "the whole cache holds 1,024" in last["error"]["message"]
    arriving = await http.post(CHAT, json=body(**ENDLESS))
    assert arriving.status == 400
    assert "the whole cache holds 1,024" in await arriving.text()


async def test_a_fleet_names_its_workers_in_each_reply_and_in_its_metrics(http):
    assert "target-pod" not in (await http.post(CHAT, json=body(max_tokens=1))).headers
    async with serving(Fleet(config(replicas=2, prefill_workers=1), FAST)) as url, aiohttp.ClientSession(url) as http:
        replies = [await http.post(CHAT, json=body(max_tokens=2, stream=stream)) for stream in (True, False)]
        assert len(await events(replies[0])) == 4
        named = [(reply.headers["target-pod"], reply.headers["prefill-target-pod"]) for reply in replies]
        assert named == [("worker-1", "worker-3"), ("worker-2", "worker-3")]
        page = await (await http.get("/metrics")).text()
        assert 'vllm:request_prefill_time_seconds_count{engine="worker-3",model_name="sim-70b"} 2.0' in page


@pytest.mark.parametrize("owner_key", ["", "secret"])
async def test_only_its_owner_sees_and_changes_a_fleet(owner_key):
    fleet = Fleet(config(replicas=2), FAST)
    changes = {"replicas": 3, "prefill_workers": 1, "routing": "random", "slow_replica": 2}
    async with serving(fleet, owner_key=owner_key) as url, aiohttp.ClientSession(url) as http:
        for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer sécret"}):
            assert "replicas" not in await (await http.get("/simulator", headers=headers)).json()
            for name, value in changes.items():
                assert (await http.post("/simulator", json={name: value}, headers=headers)).status == 403
        assert (fleet.config, fleet.slow_replica) == (config(replicas=2), 0)
        if owner_key:
            http.headers["Authorization"] = "Bearer secret"
            for wrong in ({"replicas": 65}, {"routing": "best"}, {"slow_replica": "one"}):
                assert (await http.post("/simulator", json=wrong)).status == 400
            assert (await (await http.post("/simulator", json=changes)).json()).items() > changes.items()
            assert [worker.cost == FAST for worker in fleet.workers] == [True, False, True, True]


async def test_no_token_comes_before_the_models_time():
    async with serving(simulated()) as url, aiohttp.ClientSession(url) as http:
        clock = asyncio.get_running_loop().time
        start_s = clock()
        await chat(http, max_tokens=3)
        assert clock() - start_s > 0.054 + 2 * 0.029
