import json
import resource

from tests.fake_server import FakeServer
from tests.program import BARE


def test_it_finds_the_number_of_slots_and_the_recording_keeps_the_result(phasescope):
    with FakeServer(slots=2, ttft_s=0, gap_s=0.6) as server:
        run = phasescope(f"search {server.url} {BARE} -n 4 --output-tokens 2 --slo ttft=400ms --record a.db")
    assert (run["search.best"], run["search.first_failing"]) == (2, 3)
    assert [level["concurrency"] for level in run["levels"]] == [1, 4, 2, 3, 1]
    assert {level["requests"]["sent"] for level in run["levels"]} == {4}
    assert "2 users" in run.out
    assert phasescope("report a.db")["search"] == run["search"]


def test_the_load_stays_on_until_a_levels_requests_have_ended(phasescope):
    with FakeServer(ttft_s=0, gap_s=0.05) as server:
        line = f"search {server.url} {BARE} -c 3 --max 3 -n 3 --output-tokens 2..30 --slo ttft=20s --csv rows.csv"
        run = phasescope(line)
    counted = server.requests[:3]
    last = max(counted, key=lambda request: request.ended)
    assert run["levels.0.requests.sent"] == 3
    assert all(any(later.at > each.ended for later in server.requests) for each in counted if each is not last)


def test_a_server_that_slows_down_gets_low_confidence(phasescope):
    def slow_down(request):
        if server.open > 1:
            server.gap_s = 0.02

    with FakeServer(slow_down, ttft_s=0, gap_s=0.001) as server:
        run = phasescope(f"search {server.url} {BARE} --max 2 -n 24 --output-tokens 3 --slo ttft=20s --attainment 50%")
    assert (run["search.best"], run["search.confidence"]) == (2, "low")
    assert "the server changed during the search. At 1 user, TPOT p50 went from" in run["search.message"]


def test_levels_shorter_than_a_traces_pauses_give_only_an_upper_bound(phasescope, tmp_path):
    rows = (
        {"session_id": 0, "timestamp": turn, "delay": 20_000 * (turn % 40 == 39), "input_length": 4, "output_length": 2}
        for turn in range(80)
    )
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with FakeServer(ttft_s=0, gap_s=0) as server:
        line = f"search {server.url} {BARE} --trace t.jsonl --users 40 --max 40 -d 0.6s --slo ttft=9s --for 80users"
        run = phasescope(f"{line} --attainment 10%")
    assert (run["search.best"], run["search.confidence"], run["search.upper_bound"]) == (40, "low", True)
    assert run["capacity.replicas_range"][1] is None
    assert "Give --duration 40s" in next(each["message"] for each in run["warnings"] if each["kind"] == "short_level")


def test_a_hopeless_level_is_cut_short(phasescope):
    with FakeServer(ttft_s=0.03) as server:
        run = phasescope(f"search {server.url} {BARE} -n 100000 --output-tokens 1 --slo ttft=1ms", status=1)
    assert run["search.best"] is None
    assert run["requests.sent"] < 1000


def test_its_own_limit_on_open_files_is_not_the_servers_capacity(phasescope):
    with FakeServer(ttft_s=0.3) as server:
        line = f"search {server.url} {BARE} -c 100 -n 100 --output-tokens 1 --slo ttft=20s"
        run = phasescope(line, status=3, limits={resource.RLIMIT_NOFILE: (64, 64)})
    assert (run["search.first_failing"], run["search.confidence"]) == (None, "low")
    assert "ulimit -n" in run["search.message"]


def test_it_needs_an_slo(phasescope):
    with FakeServer() as server:
        assert "--slo" in phasescope(f"search {server.url}", status=2).err
