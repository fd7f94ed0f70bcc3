"""Kills a recorder with SIGKILL before each of its writes in turn, and opens what is left.

python -m tests.bench.kills
"""

import itertools
import multiprocessing
import os
import signal
import tempfile
from collections import Counter
from pathlib import Path

from phasescope.errors import InputError
from phasescope.sources.recording.writer import Recorder
from tests.recording.kills import before_each_write
from tests.recording.test_files import INFO, RUN, assert_is_a_true_beginning
from tests.scripted_runs import ticks

BATCHES = list(ticks(RUN, 500_000))


def record_until_killed(path, fatal_write, committed_us):
    writes = itertools.count()

    def die_in_turn():
        if next(writes) == fatal_write:
            os.kill(os.getpid(), signal.SIGKILL)

    with before_each_write(die_in_turn):
        recorder = Recorder(path, INFO)
        for batch in BATCHES:
            recorder.add(batch)
            committed_us.value = batch.watermark_us


def outcome(path, committed_us):
    try:
        reach_us = assert_is_a_true_beginning(path)
    except InputError:
        return "LOST" if committed_us else "refused, with nothing committed yet"
    return "opened with every commit" if reach_us >= committed_us else "LOST"


def main():
    forking = multiprocessing.get_context("fork")
    outcomes = Counter()
    for fatal_write in itertools.count():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.db")
            committed_us = forking.Value("q", 0, lock=False)
            child = forking.Process(target=record_until_killed, args=(path, fatal_write, committed_us))
            child.start()
            child.join()
            if child.exitcode != -signal.SIGKILL:
                break
            outcomes[outcome(path, committed_us.value)] += 1
    print(f"{fatal_write:,} kills in {len(BATCHES)} commits: {dict(outcomes)}")
    raise SystemExit("LOST" in outcomes)


if __name__ == "__main__":
    main()
