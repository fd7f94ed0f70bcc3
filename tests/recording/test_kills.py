"""A kill at any write loses no commit. `python -m tests.bench.kills` does this with real kills, at every write."""

import random
from pathlib import Path

import pytest

from phasescope.errors import InputError
from phasescope.events import Due
from phasescope.sources.recording.reader import open_recording
from phasescope.sources.recording.writer import Recorder
from tests.recording.kills import before_each_write, writing_call
from tests.recording.test_files import INFO, RUN, assert_is_a_true_beginning
from tests.scripted_runs import ticks

PAGE_COUNT = slice(28, 32)  # in the file's header, which a commit writes first

pytestmark = pytest.mark.skipif(writing_call() is None, reason="this SQLite does not show its system calls")


@pytest.fixture(scope="module")
def kills(tmp_path_factory):
    """For each write: the time committed before it, and the bytes of the file and of its journal."""
    path = tmp_path_factory.mktemp("kills") / "run.db"
    recorder = Recorder(path, INFO)
    found = []
    committed_us = 0
    journal = Path(f"{path}-journal")
    with before_each_write(lambda: found.append((committed_us, path.read_bytes(), journal.read_bytes()))):
        for batch in ticks(RUN.split(40_000_000)[0], 500_000):
            recorder.add(batch)
            committed_us = batch.watermark_us
    recorder.close()
    assert list(path.parent.iterdir()) == [path]
    return found


def half_written(kills):
    """The kills that fall between a commit's writes to the file itself, of the commits that add pages."""
    at_rest = {}
    for committed_us, file, _ in kills:
        at_rest.setdefault(committed_us, file)
    return [kill for kill in kills if kill[1][PAGE_COUNT] != at_rest[kill[0]][PAGE_COUNT]]


def leave(folder, file, journal):
    (folder / "run.db").write_bytes(file)
    (folder / "run.db-journal").write_bytes(journal)
    return folder / "run.db"


def test_every_commit_survives_and_reading_changes_nothing(kills, tmp_path):
    assert len(half_written(kills)) > 5
    for committed_us, file, journal in half_written(kills) + random.Random(1).sample(kills[20:], 25):
        path = leave(tmp_path, file, journal)
        assert assert_is_a_true_beginning(path) >= committed_us
        assert path.read_bytes() == file
        assert (tmp_path / "run.db-journal").read_bytes() == journal


def test_a_file_copied_without_its_journal_never_passes_for_an_empty_run(kills, tmp_path):
    refused = 0
    for _, file, _ in half_written(kills):
        try:
            with open_recording(leave(tmp_path, file, b"")) as recording:
                assert any(type(event) is Due for event in next(recording.batches()).events)
        except InputError as error:
            assert "run.db-journal" in str(error)
            refused += 1
    assert refused


def test_a_journal_that_names_another_file_is_not_played(kills, tmp_path):
    bystander = tmp_path / "bystander"
    bystander.write_text("kept")
    _, file, journal = half_written(kills)[-1]
    name = bytes(bystander)
    ending = name + len(name).to_bytes(4) + sum(name).to_bytes(4) + journal[:8]
    assert assert_is_a_true_beginning(leave(tmp_path, file, journal + bytes(4) + ending))
    assert bystander.read_text() == "kept"
