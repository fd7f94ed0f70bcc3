import resource

from tests.fake_server import FakeServer
from tests.program import BARE


def test_it_finds_the_number_of_slots_and_the_recording_keeps_the_result(phasescope):
    with FakeServer(slots=2, ttft_s=0, gap_s=0.6) as server:
        run = phasescope(f"search {server.url} {BARE} -n 4 --output-tokens 2 --slo ttft=400ms --record a.db")
    assert (run["search.best"], run["search.first_failing"]) == (2, 3)
    assert [level["concurrency"] for level in run["levels"]] == [1, 4, 2, 3]
    assert "2 users" in run.out
    assert phasescope("report a.db")["search"] == run["search"]


def test_a_hopeless_level_is_cut_short(phasescope):
    with FakeServer(ttft_s=0.03) as server:
        run = phasescope(f"search {server.url} {BARE} -n 100000 --output-tokens 1 --slo ttft=1ms", status=1)
    assert run["search.best"] is None
    assert run["requests.sent"] < 1000


def test_its_own_limit_on_open_files_is_not_the_servers_capacity(phasescope):
    with FakeServer(ttft_s=0.3) as server:
        line = f"search {server.url} {BARE} -c 100 -n 100 --output-tokens 1 --slo ttft=20s"
        run = phasescope(line, status=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert (run["search.first_failing"], run["search.confidence"]) == (None, "low")
    assert "ulimit -n" in run["search.message"]


def test_it_needs_an_slo(phasescope):
    with FakeServer() as server:
        assert "--slo" in phasescope(f"search {server.url}", status=2).err
