import csv

from tests.fake_server import FakeServer
from tests.program import BARE


def test_a_run_is_sent_n_times_into_one_recording_under_its_label(phasescope, tmp_path):
    with FakeServer() as server:
        line = f"run {server.url} {BARE} -c 1,2 -n 4 --output-tokens 3 --repeat 3 --label night --record a.db"
        run = phasescope(f"{line} --csv rows.csv --save-profile again.toml")
        assert len(server.requests) == 24
        phasescope(f"run again.toml {server.url} {BARE} --record b.db")
        assert len(server.requests) == 48
    assert [(level["repeats"], level["requests"]["ok"]) for level in run["levels"]] == [(3, 12), (3, 12)]
    assert len(run["levels.0.by_repeat"]["ttft_ms.p50"]) == 3
    assert "night" in run.out and "across the repeats" in run.out
    assert {row["level"] for row in csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())} == {"0", "1"}
    assert phasescope("report a.db")["levels"] == run["levels"]
    assert "A night" in phasescope("compare a.db b.db").out


def test_each_timed_repeat_finds_the_server_empty(phasescope):
    with FakeServer(gap_s=0.2) as server:
        run = phasescope(f"run {server.url} {BARE} -c 2 -d 0.5s --output-tokens 1000 --repeat 2")
    assert (run["requests.sent"], run["requests.cancelled"]) == (4, 4)


def test_a_search_is_repeated_from_its_last_result(phasescope):
    with FakeServer(slots=2, ttft_s=0, gap_s=0.6) as server:
        run = phasescope(f"search {server.url} {BARE} -c 2 -n 3 --output-tokens 2 --slo ttft=400ms --repeat 2")
    assert (run["search.best"], run["search.repeats"], run["capacity.range"]) == (2, [2, 2], [2, 3])
    assert [(level["concurrency"], level["repeats"]) for level in run["levels"]] == [(2, 2), (3, 2), (2, 2)]
