"""Workers that join during a run. The load stays exact."""

import asyncio
import json
import tempfile
from collections import Counter
from itertools import islice, pairwise

import pytest

from phasescope.client.pool import autoscale as growth
from phasescope.pacing import cap
from phasescope.pacing.pacer import random_arrivals
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.session.run import Observer, execute, workers_at_start
from phasescope.session.spec import RunSpec
from tests.fake_server import FakeServer

pytestmark = pytest.mark.usefixtures("forked_children")


@pytest.mark.parametrize(
    ("cpu_shares", "idle_cores", "cores", "added"),
    [
        ([0.4], 60, 64, 0),
        ([0.6], 60, 64, 1),
        ([1, 1], 60, 64, 4),
        ([0.9, 0.05], 60, 64, 0),
        ([0.6], 1.1, 2, 1),
        ([0.6], 0.5, 2, 0),  # the server has the other core
        ([0.9], 60, 1, 0),
    ],
)
def test_workers_are_added_when_they_are_needed_and_cores_are_free(cpu_shares, idle_cores, cores, added):
    assert growth.workers_to_add(cpu_shares, idle_cores, cores) == added


class UntilAllSend(Observer):
    def __init__(self, requests):
        self.requests = requests

    def watch(self, run):
        of_the_third = set()
        while len(of_the_third) < self.requests and not run.ended.wait(0.01):
            of_the_third |= {number for number in list(run.fold.requests.in_flight) if number >= 2 * 10**8}


def grown(monkeypatch, server, stage, observer=None, look_every_s=0.02, **kind):
    """The run grows to three workers, in two steps."""
    monkeypatch.setattr(growth, "_LOOK_EVERY_S", look_every_s)
    monkeypatch.setattr(growth, "workers_to_add", lambda shares, *_: int(len(shares) < 3))
    classes = (RequestClass(output_tokens=3, **kind),)
    profile = Profile(target=Target(server.url, "m"), stages=(stage,), classes=classes, seed=1)
    results = execute(RunSpec(profile, preflight=False, metrics_urls=(), with_rows=True), observer)
    assert results.failure is None
    return results.summary, list(results.rows)


def test_users_move_between_conversations_and_none_is_in_two_places(monkeypatch):
    with FakeServer(ttft_s=0.05, gap_s=0.05) as server:
        summary, rows = grown(monkeypatch, server, Stage(Setting(7), 60), UntilAllSend(6), turns=2)
    assert (summary.client.workers, len(summary.levels), summary.requests.failed) == (3, 1, 0)
    assert server.peak == 7
    openings = [tuple(request.words[:4]) for request in server.requests if len(request.body["messages"]) == 1]
    assert len(set(openings)) == len(openings)
    for user in range(7):
        own = [row for row in rows if row.user == user]
        assert [row.turn for row in own] == [1 + index % 2 for index in range(len(own))]
        assert all(later.due_s >= row.due_s + row.e2e_ms / 1000 - 1e-3 for row, later in pairwise(own))
        assert own[-1].due_s > rows[-1].due_s - 5


def test_a_number_of_requests_stays_exact_and_no_row_of_a_dataset_is_sent_twice(monkeypatch, tmp_path):
    dataset = tmp_path / "rows.jsonl"
    dataset.write_text("".join(json.dumps({"prompt": f"row {number}"}) + "\n" for number in range(5000)))
    connections = set()

    async def slow_until_grown(request):
        """The level must outlast the start of the workers, however slow the machine."""
        connections.add(request.writer)
        server.gap_s = 0.001 if len(connections) > 6 else 0.1

    with FakeServer(slow_until_grown) as server:
        summary, _ = grown(monkeypatch, server, Stage(Setting(6), requests=900), dataset=str(dataset))
    assert summary.client.workers > 1
    assert summary.requests.ok == len(server.requests) == 900
    assert max(Counter(" ".join(request.words) for request in server.requests).values()) == 1


def test_every_arrival_of_an_open_loop_is_sent_once_and_on_schedule(monkeypatch):
    """As in a real run, the looks are slow enough for one step's shares to apply before the next step."""
    with FakeServer(ttft_s=0.1) as server:
        summary, rows = grown(monkeypatch, server, Stage(Setting(rate=40), 60), UntilAllSend(10), look_every_s=0.3)
    assert summary.client.workers == 3
    whole = rows[:-20]  # the workers do not stop at the same moment
    schedule = [position / 40 for position, _ in islice(random_arrivals("poisson", 1, "1 40 0"), len(whole))]
    assert [row.due_s for row in whole] == pytest.approx(schedule, abs=1e-5)


def test_workers_join_a_capped_open_loop_and_the_cap_holds(monkeypatch):
    with FakeServer(ttft_s=0.1) as server:
        summary, _ = grown(monkeypatch, server, Stage(Setting(6, rate=60), 60), UntilAllSend(20))
    assert summary.client.workers == 3
    assert len({request.writer for request in server.requests}) > 6  # each worker has connections of its own
    assert server.peak == 6


def test_a_worker_with_a_queue_gets_the_free_places_of_another(monkeypatch):
    """Every other arrival goes to the first worker, and those take until seven of them are open."""
    monkeypatch.setattr(cap, "_PLACES_A_WORKER", 4)
    held = []

    async def hold_the_long_ones(request):
        if request.asked == 2:
            held.append(request)
            while len(held) < 7:
                await asyncio.sleep(0.01)

    with FakeServer(hold_the_long_ones, ttft_s=0, gap_s=0) as server, tempfile.NamedTemporaryFile("w") as trace:
        rows = ({"timestamp": 10 * row, "input_length": 9, "output_length": 2 - row % 2} for row in range(14))
        trace.write("\n".join(map(json.dumps, rows)))
        trace.flush()
        profile = Profile(target=Target(server.url, "m"), stages=(Stage(Setting(8, speed=1), 60),), trace=trace.name)
        results = execute(RunSpec(profile, preflight=False, metrics_urls=(), workers=2))
    assert results.summary.requests.ok == 14
    assert server.peak <= 8


@pytest.mark.parametrize(
    ("setting", "cores", "workers"),
    [(Setting(500), 16, 1), (Setting(2001), 16, 5), (Setting(4000), 4, 3), (Setting(4000, rate=5), 16, 1)],
)
def test_a_run_starts_with_workers_for_its_first_users(setting, cores, workers):
    assert workers_at_start(setting, cores) == workers
