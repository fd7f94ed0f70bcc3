import asyncio
import itertools

import pytest

from phasescope.client.http.route import route_to
from phasescope.client.metrics import scraper
from phasescope.client.metrics.addresses import pages_of
from phasescope.errors import InputError
from phasescope.profile.model import Target
from phasescope.wire.address import resolve
from tests.fake_server import FakeServer
from tests.program import BARE

KEY = "sk-very-secret-key"
PAGE = b"vllm:num_requests_running 2\n"


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch):
    monkeypatch.setattr(scraper, "EVERY_S", 0.01)
    monkeypatch.setattr(scraper, "_TOGETHER_ROUNDS", 10**4)
    monkeypatch.setattr(scraper, "_RESTART_ROUNDS", 10**4)


def route(url):
    return route_to(resolve(url, api=None, api_key=KEY, headers={}, environ={}), Target(), {})


async def scraped(url, typed=None, *, until=lambda pages, warnings: len(pages) >= 2):
    """Each round's readings, by their replica."""
    pages, warnings = [], []

    def note(readings, server):
        pages.append({reading.replica: reading for reading in readings} | {"server": server})

    addresses = pages_of([route(url)], typed, {})
    task = asyncio.create_task(scraper.scrape(addresses, note, warnings.append, typed=typed is not None))
    async with asyncio.timeout(30):
        while not (task.done() or until(pages, warnings)):
            await asyncio.wait([task], timeout=0.005)
    if not task.cancel():
        task.result()
    await asyncio.wait([task])
    return pages, warnings


async def test_the_usual_page_is_found_under_a_prefix_and_after_an_outage():
    statuses = itertools.chain([503] * 8, itertools.repeat(200))
    routes = {
        "/llm/metrics": [{"iter": 1}],
        "/llm/prometheus/metrics": lambda request: request.answer(next(statuses), b"trtllm_num_requests_running 4"),
    }
    with FakeServer(pages=routes) as server:
        pages, warnings = await scraped(f"{server.url}/llm/v1")
    assert (pages[0]["server"], pages[0][""].running, warnings) == ("tensorrt-llm", 4, [])


async def test_a_counter_that_appears_late_is_counted_from_zero():
    lines = itertools.chain([b""] * 2, itertools.repeat(b"sglang:num_retracted_requests_total 12"))
    routes = {"/metrics": lambda request: request.answer(200, b"sglang:num_running_reqs 2\n" + next(lines))}
    with FakeServer(pages=routes) as server:
        pages, _ = await scraped(server.url, until=lambda pages, _: len(pages) >= 4)
    assert [page[""].preemptions for page in pages[:4]] == [None, None, 0, 12]


async def test_the_router_of_llama_cpp_is_told_the_model():
    def page(request):
        request.answer(200 if request.path.endswith("?model=a%2Fb") else 400, b"llamacpp:requests_processing 3")

    with FakeServer(pages={"/metrics": page}) as server:
        found = await scraper.scrape_once(pages_of([route(server.url)], None, {}, "a/b"), 30)
    assert found.reading.running == 3


async def test_it_gives_up_quietly_where_there_is_no_page():
    with FakeServer() as server:
        assert await scraped(server.url) == ([], [])


def test_a_paid_vendor_is_never_asked():
    assert pages_of([route("https://api.openai.com/v1")], None, {}) == []


async def test_replicas_are_summed_and_only_the_target_sees_the_key():
    keys = {}

    def page(name):
        def answer(request):
            keys[name] = request.headers.get("authorization")
            request.answer(200, PAGE)

        return {"/metrics": answer}

    with FakeServer(pages=page("target")) as target, FakeServer(pages=page("other")) as other:
        pages, _ = await scraped(target.url, [f"/metrics, localhost:{other.port}"])
    assert (pages[0][""].running, pages[0][""].replicas, pages[0][f"localhost:{other.port}"].running) == (4, 2, 2)
    assert keys == {"target": f"Bearer {KEY}", "other": None}


async def test_a_failing_replica_gives_a_warning_without_secrets_and_no_partial_sum():
    moved = {"/metrics": lambda request: request.answer(302, KEY.encode(), {"Location": "/new"}), "/new": PAGE}
    with FakeServer(pages={"/metrics": PAGE}) as good, FakeServer(pages=moved) as bad:
        typed = [good.url, f"me:hunter22@127.0.0.1:{bad.port}/metrics?token=abcdefgh"]
        pages, (warning,) = await scraped(good.url, typed, until=lambda _, warnings: warnings)
    assert pages[0].keys() == {f"127.0.0.1:{good.port}", "server"}
    assert f"{bad.url}/metrics answered with status 302" in warning
    assert not any(secret in warning for secret in (KEY, "hunter22", "abcdefgh"))


async def test_a_balancer_that_shows_different_replicas_is_noticed():
    totals = itertools.cycle([b"900", b"5"])
    routes = {"/metrics": lambda request: request.answer(200, b"vllm:num_preemptions_total " + next(totals))}
    with FakeServer(pages=routes) as server:
        pages, (warning,) = await scraped(server.url, until=lambda *_: False)
    assert "balancer" in warning and pages[-1][""].mixed_up


def test_readings_take_no_turn_of_a_round_robin_balancer(phasescope):
    """A reading between each two requests would always see one replica, and leave the other all the load."""
    read_at = []

    def page(request):
        read_at.append(len(server.requests))
        request.answer(200, b"vllm:num_preemptions_total %d" % (900, 5)[len(read_at) % 2])

    with FakeServer(pages={"/metrics": page}, ttft_s=0, gap_s=0) as server:
        outcome = phasescope(f"run {server.url} -n 3 --think-time 0.1s --output-tokens 2 --no-record")
    assert max(read_at) <= len(server.requests) - 3
    assert any("balancer" in warning["message"] for warning in outcome["warnings"])


async def test_workers_that_join_or_restart_behind_a_router_add_no_rise_to_the_sum():
    rounds = [{"a": 50}, {"a": 51}, {"a": 52, "b": 900}, {"a": 53, "b": 901}, {"a": 0, "b": 902}, {"a": 1, "b": 3}]
    totals = itertools.chain(rounds, itertools.repeat(rounds[-1]))

    def page(request):
        lines = [f'vllm_num_preemptions_total{{worker_addr="{name}"}} {n}' for name, n in next(totals).items()]
        request.answer(200, "\n".join(lines).encode())

    with FakeServer(pages={"/engine_metrics": page}) as server:
        pages, warnings = await scraped(server.url, until=lambda pages, _: len(pages) >= 7)
    assert ([page[""].preemptions for page in pages[:7]], warnings) == ([50, 51, None, 954, None, None, 4], [])


@pytest.mark.parametrize(
    "typed", [[""], ["on"], ["ftp://a/metrics"], ["a:99999"], ["off", "a:1"], ["a:1", "http://a:1/metrics/"]]
)
def test_a_wrong_address_is_refused(typed):
    with pytest.raises(InputError, match="--metrics"):
        pages_of([route("127.0.0.1:1")], typed, {})


def test_a_run_reports_the_readings_and_names_the_server(phasescope):
    with FakeServer(pages={"/metrics": PAGE}) as server:
        outcome = phasescope(f"run {server.url} {BARE} -c 1 -d 1.5s --no-record")
    assert (outcome["levels.0.server.running"], outcome["target.server"]) == (2, "vllm")


def test_a_page_that_never_answers_costs_the_run_nothing(phasescope):
    asked = asyncio.Event()

    async def outlast_a_round(request):
        await asked.wait()
        await asyncio.sleep(1.2)

    with FakeServer(outlast_a_round, pages={"/metrics": lambda request: asked.set()}) as server:
        outcome = phasescope(f"run {server.url} {BARE} -c 1 --requests 1 --no-record --metrics {server.url}")
    assert (outcome["requests.failed"], outcome["levels.0.server"]) == (0, None)
    assert "had not answered" in outcome.warnings["metrics"]
