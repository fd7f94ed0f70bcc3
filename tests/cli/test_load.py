"""The load that is sent is the load that was asked for."""

import itertools
import resource

import pytest

from tests.fake_server import FakeServer
from tests.program import BARE


@pytest.mark.parametrize("workers", [1, 2])
def test_a_closed_loop_has_its_users_and_its_requests(phasescope, workers):
    with FakeServer(ttft_s=0.4) as server:
        run = phasescope(f"run {server.url} {BARE} -c 5 -n 13 --output-tokens 4 --workers {workers}")
    assert (server.peak, len({tuple(request.words[:8]) for request in server.requests})) == (5, 13)
    assert run["requests"] == {"sent": 13, "ok": 13, "failed": 0, "cancelled": 0}
    assert (run["tokens.output"], run["tokens.counted_by"], run["client.workers"]) == (52, "usage", workers)
    assert run["tokens.input"] == sum(7 + len(request.words) for request in server.requests)
    assert run["ttft_ms.min"] >= 399
    assert run["connect_ms.count"] >= 5  # one for each user, and any that replace them


def test_an_open_loop_keeps_its_schedule_on_any_number_of_workers(phasescope, tmp_path):
    schedules = []
    for workers in (1, 2):
        with FakeServer() as server:
            phasescope(
                f"run {server.url} {BARE} --rate 60 -n 30 --output-tokens 2 --seed 3 --workers {workers} --csv a.csv"
            )
        header, *rows = (line.split(",") for line in (tmp_path / "a.csv").read_text().splitlines())
        schedules.append([float(row[header.index("due_s")]) for row in rows])
    assert len(schedules[0]) == 30
    assert schedules[0] == schedules[1]


def test_a_cap_holds_requests_back_and_their_wait_counts(phasescope):
    with FakeServer(ttft_s=0.2) as server:
        run = phasescope(f"run {server.url} {BARE} --rate 1000 -c 1 -n 4 --output-tokens 1 --slo ttft=500ms", status=1)
    assert server.peak == 1
    assert run["scheduled_ttft_ms.max"] > 750
    assert run["slo.misses.ttft"] >= 2


def test_a_sweep_after_a_warm_up(phasescope):
    with FakeServer() as server:
        run = phasescope(f"{server.url} {BARE} -c 1,3 -n 6 --warmup 300ms --output-tokens 3")
    assert [(level["concurrency"], level["requests"]["ok"]) for level in run["levels"]] == [(1, 6), (3, 6)]
    assert run["requests.sent"] == 12 < len(server.requests)


def test_a_levels_last_requests_end_before_the_next_load_begins(phasescope):
    with FakeServer(ttft_s=0, gap_s=0.1) as server:
        run = phasescope(f"{server.url} {BARE} -c 1,3 -d 1s --ramp 0 --output-tokens 4")
    first, second = run["levels"]
    assert first["duration_s"] == pytest.approx(1, abs=0.3)
    assert second["start_s"] - first["duration_s"] >= 0.29


def test_time_up_cancels_and_keeps_what_was_measured(phasescope):
    with FakeServer() as server:
        run = phasescope(f"run {server.url} {BARE} -c 2 -d 1.5s --output-tokens 100000")
    assert run["requests"] == {"sent": 2, "ok": 0, "failed": 0, "cancelled": 2}
    assert run["tokens.output"] > 2
    assert run["e2e_ms"] is None


def test_it_raises_its_own_limit_of_open_files(phasescope):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with FakeServer(ttft_s=1) as server:
        line = f"run {server.url} {BARE} -c 100 -n 100 --output-tokens 1"
        run = phasescope(line, limits={resource.RLIMIT_NOFILE: (64, hard)})
    assert run["requests.ok"] == 100


def test_without_kernel_stamps_the_ordinary_clock_takes_over(phasescope):
    with FakeServer(ttft_s=0.3) as server:
        run = phasescope(f"run {server.url} {BARE} -n 3 --output-tokens 5", env={"PHASESCOPE_CLOCK": "ordinary"})
    assert (run["client.clock"], run["tokens.output"]) == ("ordinary", 15)
    assert run["ttft_ms.min"] >= 299
    assert run["itl_ms.count"] + run["client.blurred_gaps"] == 12


def test_conversations_carry_the_answers_and_end_at_a_failure(phasescope):
    numbers = itertools.count(1)
    with FakeServer(lambda request: next(numbers) == 5 and request.refuse(500, "oops")) as server:
        run = phasescope(f"run {server.url} {BARE} -n 6 --turns 3 --think-time 100ms --output-tokens 2")
    assert [len(request.body["messages"]) for request in server.requests] == [1, 3, 5, 1, 3, 1]
    assert server.requests[1].body["messages"][1] == {"role": "assistant", "content": " word word"}
    assert server.requests[1].at - server.requests[0].at >= 0.1
    assert [turn["turn"] for turn in run["turns"]] == [1, 2, 3]


def test_an_open_loop_takes_up_conversations(phasescope):
    with FakeServer() as server:
        phasescope(f"run {server.url} {BARE} --rate 10 --arrival constant -n 10 --turns 2 --output-tokens 1")
    assert {len(request.body["messages"]) for request in server.requests} == {1, 3}


def test_users_who_hang_up_are_cancelled_not_failed(phasescope):
    with FakeServer() as server:
        run = phasescope(f"run {server.url} {BARE} -c 3 -n 6 --hang-up 100% --output-tokens 40")
    assert run["requests"] == {"sent": 6, "ok": 0, "failed": 0, "cancelled": 6}
    assert not run["levels.0.settled"]


def test_a_trace_plays_to_its_end_and_its_csv_is_a_trace(phasescope, tmp_path):
    (tmp_path / "t.csv").write_text("Timestamp,Request tokens,Response tokens\n10,50,2\n11,60,3\n14,70,4\n")
    for trace in ("t.csv --speed 10 --csv own.csv", "own.csv"):
        with FakeServer() as server:
            run = phasescope(f"run {server.url} {BARE} --trace {trace}")
        assert [request.asked for request in server.requests] == [2, 3, 4]
        assert run["duration_s"] >= 0.4


def test_the_demo_is_marked_and_shows_the_trade_off(phasescope):
    run = phasescope("demo -c 1,16 -n 16 --ramp 0 --output-tokens 4 --no-preflight")
    alone, crowded = (level["throughput"] for level in run["levels"])
    assert run["target.simulated"]
    assert "SIMULATED" in run.out
    assert crowded["output_tok_s"] > alone["output_tok_s"]
