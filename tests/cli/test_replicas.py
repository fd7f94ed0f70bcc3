"""Which replica has each request, and how a run spreads over addresses and connections."""

import itertools
import ssl
from collections import Counter, defaultdict

import pytest
import trustme

from phasescope.errors import InputError
from phasescope.events import Due, Ended, Sent, Served
from phasescope.profile.model import Target
from phasescope.session.routes import find_routes
from phasescope.sources.recording.reader import open_recording
from tests.fake_server import DONE, FakeServer, event
from tests.program import BARE

QUICK = {"ttft_s": 0, "gap_s": 0}
SHORT = "--input-tokens 20 --output-tokens 2 --metrics off --record run.db"


def recorded(phasescope, kind):
    with open_recording(phasescope.folder / "run.db") as recording:
        return [each for batch in recording.batches() for each in batch.events if type(each) is kind]


def conversation_of(request):
    return request.body["messages"][0]["content"]


def test_several_addresses_get_conversations_in_turn_and_keep_them(phasescope):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(phasescope.folder / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with FakeServer(**QUICK) as one, FakeServer(ssl=context, **QUICK) as other:
        flags = "-n 12 --turns 3 --ca-cert ca.pem --session-header X-Session --save-profile again.toml"
        result = phasescope(f"run {one.url}?key=hunter22 {other.url} {BARE} {SHORT} {flags}")
    assert result["target.more_urls"] == [f"{other.url}/v1/chat/completions"]
    for server in (one, other):
        assert sorted(Counter(map(conversation_of, server.requests)).values()) == [3, 3]
    assert not any("hunter22" in request.path for request in other.requests)
    requests = one.requests + other.requests
    assert len({request.headers["x-session"] for request in requests}) == 4
    assert len({(conversation_of(request), request.headers["x-session"]) for request in requests}) == 4

    served = {each.request: (each.replica, each.known_by) for each in recorded(phasescope, Served)}
    assert Counter(served.values()) == {(f"127.0.0.1:{server.port}", "address"): 6 for server in (one, other)}
    assert len({(due.conversation, due.opening, served[due.request]) for due in recorded(phasescope, Due)}) == 4
    saved = (phasescope.folder / "again.toml").read_text()
    assert f'url = ["{one.url}/v1/chat/completions", "{other.url}/v1/chat/completions"]' in saved
    assert 'session_header = "X-Session"' in saved


def test_an_address_that_is_down_or_has_another_model_is_named(phasescope):
    with FakeServer() as down:
        pass
    with FakeServer(**QUICK) as one, FakeServer(pages={"/v1/models": {"data": [{"id": "small"}]}}) as other:
        assert f"127.0.0.1:{other.port} serves small" in phasescope(f"run {one.url} {other.url} -n 1", 3).err
        assert f"connect to 127.0.0.1:{down.port}" in phasescope(f"run {one.url} {down.url} -n 1", 3).err
    assert not one.requests


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        (("localhost:8000", "http://127.0.0.1:8000/v1"), "given twice"),
        (("a:1/v1/messages", "b:1"), "Give --api"),
        (("a:1", "https://api.openai.com"), "not replicas of one service"),
        (("a:1", "b:99999"), "Address 2 of 2"),
    ],
)
def test_addresses_that_are_no_replicas_are_refused(urls, cause):
    with pytest.raises(InputError, match=cause):
        find_routes(Target().at(*urls), None)


def test_replicas_behind_one_gateway_are_named_by_their_paths():
    routes = find_routes(Target().at("https://gateway/a/v1", "https://gateway/b/v1"), None)
    assert [route.name for route in routes] == ["gateway:443/a", "gateway:443/b"]


def test_a_failed_request_has_its_replica_too(phasescope):
    turns = itertools.count()

    def router(request):
        if next(turns) % 2:
            return request.refuse(500, "no", {"X-Pod": "bad-key-0123456789"})
        answer = event(choices=[{"delta": {"content": "a"}, "finish_reason": "stop"}], provider="not this") + DONE
        return request.answer(200, answer, {"X-Pod": "good"})

    with FakeServer(router) as server:
        phasescope(f"run {server.url} {BARE} {SHORT} -n 4 --replica-header x-pod --api-key key-0123456789")
    served = {each.request: each.replica.partition("~")[0] for each in recorded(phasescope, Served)}
    outcomes = {(served[ended.request], ended.outcome) for ended in recorded(phasescope, Ended)}
    assert outcomes == {("good", "ok"), ("bad-[hidden]", "http_500")}


@pytest.mark.parametrize("is_dynamo", [True, False])
def test_worker_ids_are_asked_of_a_server_that_gives_them(phasescope, is_dynamo):
    def dynamo(request):
        if "nvext" not in request.body:
            return False
        ids = {"worker_id": {"prefill_worker_id": 2**63, "decode_worker_id": 7}}
        answer = event(choices=[{"delta": {"content": "a"}, "finish_reason": "stop"}], nvext=ids) + DONE
        return request.answer(200, answer, {"X-Upstream-Addr": "frontend:8000"})

    with FakeServer(dynamo if is_dynamo else None, **QUICK) as server:
        phasescope(f"run {server.url} {SHORT} -n 2")
    assert ("nvext" in server.requests[-1].body) == is_dynamo
    names = [(each.replica, each.prefill_replica) for each in recorded(phasescope, Served)]
    assert names == [("7", str(2**63))] * 2 * is_dynamo


def test_a_router_hides_the_context_the_switches_and_that_it_is_simulated(phasescope):
    def simulator(request):
        if request.path == "/simulator":
            return request.refuse(404, "no such route")
        answer = event(choices=[{"delta": {"content": "a"}, "finish_reason": "stop"}]) + DONE
        return request.answer(200, answer, {"Server": "phasescope-simulator"})

    workers = [{"models": [{"id": "m", "context_length": tokens}]} for tokens in (8192, 2048)]
    pages = {"/v1/models": {"data": [{"id": "m", "owned_by": "self_hosted"}]}, "/workers": {"workers": workers}}
    with FakeServer(simulator, pages=pages) as server:
        result = phasescope(f"run {server.url} {SHORT} -n 1")
    assert (result["target.context_tokens"], result["target.simulated"]) == (2048, True)


def test_a_light_open_loop_has_a_new_connection_for_each_request(phasescope):
    with FakeServer(**QUICK) as server:
        phasescope(f"run {server.url} {BARE} {SHORT} --rate 50 --arrival constant -c 1 -n 10")
    assert {request.number_on_connection for request in server.requests} == {0}
    assert all(sent.connect_us for sent in recorded(phasescope, Sent))


@pytest.mark.parametrize("load", ["-c 3 --think-time 5ms", "--rate 100 -c 1"])
def test_a_conversation_has_a_connection_to_itself(phasescope, load):
    with FakeServer(**QUICK) as server:
        phasescope(f"run {server.url} {BARE} {SHORT} {load} --turns 3 -n 18")
    connections = defaultdict(set)
    for request in server.requests:
        connections[conversation_of(request)].add(request.writer)
    assert {len(used) for used in connections.values()} == {1}
    assert len(set.union(*connections.values())) > 1


def test_a_high_rate_does_not_use_up_the_ports(phasescope):
    with FakeServer(**QUICK) as server:
        seconds = phasescope(f"run {server.url} {BARE} {SHORT} --rate 2000 -c 4 -n 300")["duration_s"]
    assert 50 < len({request.writer for request in server.requests}) < 130 + 20 * seconds
