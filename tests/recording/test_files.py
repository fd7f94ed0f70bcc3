"""Recordings as files: whole, killed, on a full disk, cut off, damaged and foreign."""

import os
import random
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing, suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from phasescope.batch import Batch, Outputs
from phasescope.errors import InputError
from phasescope.events import Due, Ended, Notice, Sent
from phasescope.profile.model import RequestClass, Target
from phasescope.sources.recording.codec import checksum, decode_batch, encode_batch
from phasescope.sources.recording.reader import open_recording
from phasescope.sources.recording.writer import Recorder
from phasescope.sources.results import read_results, results_of
from tests.scripted_runs import Script, folded, record, rows_of, seeded_run, ticks

INFO, RUN = seeded_run(1, longest_level_ms=40_000)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return record(tmp_path_factory.mktemp("whole") / "run.db", INFO, ticks(RUN)).read_bytes()


@pytest.fixture
def path(tmp_path, whole):
    (tmp_path / "a run?#%é.db").write_bytes(whole)
    return tmp_path / "a run?#%é.db"


def by_request(outputs):
    return rows_of(outputs[np.argsort(outputs.request, kind="stable")])


def assert_is_a_true_beginning(path):
    """Returns how far it reaches."""
    with open_recording(path) as recording:
        read, expected = Batch.joined(list(recording.batches())), RUN.split(recording.length_us or -1)[0]
    assert read.events[: -2 if recording.cut_off else None] == expected.events
    assert by_request(read.outputs) == by_request(expected.outputs)
    return recording.length_us


def execute(path, *statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(*statement)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 65_537, 2**40]), *[st.integers(-(2**63), 2**63 - 1)] * 5)))
def test_the_codec_keeps_any_numbers_in_each_requests_order(rows):
    batch = Batch(7, [Sent(1, 2, np.int64(3))], Outputs.of_rows(rows))
    again = decode_batch(encode_batch(batch), 7)
    assert (again.events, by_request(again.outputs)) == ([Sent(1, 2, 3)], by_request(batch.outputs))


def test_a_recording_is_one_file_that_reading_leaves_alone(path, whole):
    assert assert_is_a_true_beginning(path) == RUN.watermark_us
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], whole)


def test_any_two_ranges_that_meet_make_the_whole(path):
    with open_recording(path) as recording:
        assert recording.info == INFO
        for at_us in (0, 600_000, RUN.events[50].at_us, RUN.watermark_us - 1, RUN.watermark_us):
            early, late = list(recording.batches(0, at_us, rows=999)), list(recording.batches(at_us + 1))
            assert early[-1].watermark_us == at_us
            assert Batch.joined(early + late).events == RUN.events
            assert by_request(Batch.joined(early + late).outputs) == by_request(RUN.outputs)


def test_nothing_is_overwritten(path, whole):
    with pytest.raises(InputError, match="never overwrites"):
        Recorder(path, INFO)
    assert path.read_bytes() == whole
    with pytest.raises(InputError, match="--no-record"):
        Recorder(path.parent / "absent" / "a.db", INFO)


def in_child(path, code):
    start = "import os, pathlib, sys; from tests.recording.test_files import *; path = pathlib.Path(sys.argv[1])\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-c", start + code, path], capture_output=True, text=True, env=environment)


def test_a_killed_run_opens_by_itself_in_a_read_only_folder(tmp_path):
    code = "r = Recorder(path, INFO); [r.add(b) for b in ticks(RUN.split(9_900_000)[0])]; os.kill(os.getpid(), 9)"
    assert in_child(tmp_path / "a.db", code).returncode == -9
    tmp_path.chmod(0o500)
    try:
        assert assert_is_a_true_beginning(tmp_path / "a.db") >= 9_400_000
        assert read_results(tmp_path / "a.db").summary.warnings[0].kind == "cut_off"
        assert sorted(os.listdir(tmp_path)) == ["a.db", "a.db-journal"]  # noqa: PTH208
    finally:
        tmp_path.chmod(0o700)


def test_a_full_disk_keeps_what_is_whole(tmp_path):
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (45_000, 45_000))\n"
        "r = Recorder(path, INFO); [r.add(b) for b in ticks(RUN)]; r.close(); print(r.failure)"
    )
    child = in_child(tmp_path / "a.db", code)
    assert (child.returncode, child.stderr) == (0, "")
    assert "a.db stops at" in child.stdout
    assert 0 < assert_is_a_true_beginning(tmp_path / "a.db") < RUN.watermark_us


def test_a_recording_can_be_read_while_it_is_written(tmp_path):
    recorder = Recorder(tmp_path / "a.db", INFO)
    assert read_results(tmp_path / "a.db").summary.levels == []
    for index, batch in enumerate(ticks(RUN, 1_000_000)):
        recorder.add(batch)
        if index == 5:
            assert assert_is_a_true_beginning(tmp_path / "a.db") == 6_000_000
    assert recorder.failure is None


def test_a_truncated_file_opens_as_far_as_it_is_whole(path, whole):
    reaches_us = []
    for size in range(37_920, len(whole), 7919):
        path.write_bytes(whole[:size])
        reaches_us.append(assert_is_a_true_beginning(path))
    assert reaches_us == sorted(reaches_us)
    assert reaches_us[-1] > 0.6 * RUN.watermark_us


def test_damage_never_passes_for_a_measurement(path, whole):
    rng, opened = random.Random(1), 0
    for _ in range(60):
        broken = bytearray(whole)
        # Half of the damage falls on the pages' headers.
        page_start = rng.randrange(0, len(whole), 8192)
        broken[page_start + rng.randrange(rng.choice([16, 8192]))] ^= rng.randrange(1, 256)
        path.write_bytes(broken)
        with suppress(InputError):
            assert_is_a_true_beginning(path)
            opened += 1
    assert opened > 30


@pytest.mark.parametrize(
    ("size", "words"), [(0, "empty"), (5, "not a SQLite file"), (40, "cut off inside its header"), (9000, "cut-off")]
)
def test_too_little_of_a_file(path, whole, size, words):
    path.write_bytes(whole[:size])
    with pytest.raises(InputError, match=words) as caught:
        open_recording(path)
    assert path.name in str(caught.value)


def test_missing_foreign_and_newer_files(tmp_path, path):
    execute(tmp_path / "other.db", "CREATE TABLE run (info)")
    for name, words in (("absent.db", "No such file"), ("other.db", "another program's"), ("", "a folder")):
        with pytest.raises(InputError, match=words):
            open_recording(tmp_path / name)
    assert not (tmp_path / "absent.db").exists()
    execute(path, "PRAGMA user_version = 3")
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        open_recording(path)


@pytest.mark.parametrize(
    "event", [Ended(5, 99, "ok"), Due(5, 7, 0, 8, 1, 1), Due(2**60, 7, 0, 0, 1, 1), Sent(5, "one"), "no event"]
)
def test_nonsense_inside_is_named_as_damage(tmp_path, event):
    script = Script().level(0, 1)
    path = record(tmp_path / "a.db", script.info, [script.batch(0, finished=False)])
    data = encode_batch(Batch(10, [event]))
    execute(path, "INSERT INTO chunk VALUES (NULL, 10, ?, ?)", (checksum(data, 10), data))
    with pytest.raises(InputError, match=r"a\.db is a damaged"):
        read_results(path)


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE chunk; CREATE VIEW chunk AS WITH RECURSIVE n(id) AS (SELECT 2 UNION SELECT id + 1 FROM n) "
        "SELECT id, 0 until_us, 0 crc, '' data FROM n",
        "DROP TABLE run; CREATE VIEW run AS SELECT zeroblob(900000000) info, 0 crc",
        "DROP TABLE run; CREATE TABLE run (crc, info AS (hex(zeroblob(400000000)))); INSERT INTO run SELECT 1 WHERE 0",
    ],
    ids=["endless view", "huge view", "computed column"],
)
def test_a_files_own_sql_is_never_run(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    with pytest.raises(InputError, match="that phasescope did not write"):
        open_recording(path)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ([[], 10**9, [b""] * 6], "<= 2000000"),
        ([[], 10**6, [b""] * 6], "1,000,000 tokens in a chunk of"),
        ([[[10, 0]] * 300_001, 0, [b""] * 6], "length <= 300000"),
        ([[], 0, [bytes(2**25)] + [b""] * 5], "unpacks to over 32 MiB"),
        ([[[4, 5, {"setting": {"concurrency": 10**12}}]], 0, [b""] * 6], "100,000 users"),
        ([[[10, 10**12]], 0, [b""] * 6], "the limit for a file of this size"),
        ([[[4, 5, {"setting": {}}]] * 20_001, 0, [b""] * 6], "20,000 changes of load"),
    ],
    ids=["rows", "rows from nothing", "events", "bomb", "users", "weeks", "levels"],
)
def test_absurd_sizes_are_refused(tmp_path, stored, words):
    script = Script().level(0, 1)
    path = record(tmp_path / "a.db", script.info, [script.batch(0, finished=False)])
    data = zlib.compress(msgspec.msgpack.encode(stored), 1)
    execute(path, "INSERT INTO chunk VALUES (NULL, 10, ?, ?)", (checksum(data, 10), data))
    with pytest.raises(InputError, match=words):
        open_recording(path)


def test_what_a_stalled_run_piled_up_is_split_to_stay_within_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr("phasescope.sources.recording.writer.MAX_CHUNK_OUTPUTS", 2000)
    path = record(tmp_path / "a.db", INFO, [RUN])
    assert assert_is_a_true_beginning(path) == RUN.watermark_us
    with open_recording(path) as recording:
        assert max(len(batch.outputs) for batch in recording.batches(rows=1)) <= 500


def test_a_path_with_terminal_escapes_is_refused(tmp_path):
    script = Script(classes=(RequestClass(dataset="/a\x1b[2J.txt"),)).level(0, 1)
    with pytest.raises(InputError, match="its dataset holds terminal control codes"):
        open_recording(record(tmp_path / "a.db", script.info, [script.batch(10)]))


def test_text_from_a_recording_is_plain(tmp_path):
    loud = "a\x1b[2J\u202eb"
    script = Script(classes=(RequestClass(loud),)).level(0, 1, mix={loud: 1}, simulator={loud: True})
    script.request(0, outcome=loud, end=5, message=loud).events.append(Notice(6, loud, loud))
    target = Target(loud, loud, extra_body={"stop": "\n\n"})
    info = replace(script.info, profile=replace(script.info.profile, target=target), server=loud)
    results = read_results(record(tmp_path / "a.db", info, [script.batch(10)]), with_rows=True)
    assert "x1b" in repr(results_of(folded(info, [script.batch(10)])).summary)
    assert not any(code in repr([results.summary, list(results.rows)]) for code in ("x1b", "u202e"))
    assert results.snapshot.info.profile.target.extra_body == {"stop": "\n\n"}
