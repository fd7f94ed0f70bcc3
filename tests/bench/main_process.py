"""How many workers one main process could serve: its CPU against theirs, at 1,024 streams of 50 tokens a second each.

python -m tests.bench.main_process [--seconds N] [--workers N]

One real worker runs against the metronome. More would not fit on a small machine, so their reports are made up, and
only what the main process does with them is timed: decoding, merging, recording, folding and snapshots.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from phasescope.batch import Batch, Outputs
from phasescope.client.pool.merger import Merger
from phasescope.client.pool.messages import Report, decode_answer, encode
from phasescope.events import Due, Ended, LevelBegan, Sent
from phasescope.host import keep_freed_memory
from phasescope.profile.model import Setting, Stage
from phasescope.session.collector import Collector
from tests.bench import recording
from tests.bench.rig import PHASESCOPE, cost_of, cost_of_family, metronome, on_core
from tests.scripted_runs import rows_of

SETTLE_S, REPORT_US, SNAPSHOT_US, MADE_UP_US = 8, 500_000, 5_000_000, 15_000_000


def with_one_worker(folder, seconds):
    """The µs of CPU a token, of the main process and of its worker."""
    with metronome("-x 1800") as server:
        flags = f"--concurrency {recording.STREAMS} --duration {SETTLE_S + seconds + 1}s --output-tokens 200"
        words = f"run {server.url} --headless --no-preflight --model metronome --input-tokens 128 {flags}".split()
        with subprocess.Popen(
            [PHASESCOPE, *words],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=on_core(-1),
        ) as run:
            samples = []
            for wait_s in (SETTLE_S, seconds):
                time.sleep(wait_s)
                samples.append((cost_of(run.pid).cpu_s, cost_of_family(run.pid).cpu_s, server.truth()["tokens"]))
    main_s, family_s, tokens = np.subtract(*reversed(samples))
    return 1e6 * main_s / tokens, 1e6 * (family_s - main_s) / tokens


def frames(workers):
    """Each worker has the same streams, but reports at moments of its own."""
    held = [[] for _ in range(workers)]
    for tick, batch in enumerate(recording.batches(10**12)):
        if batch.watermark_us > MADE_UP_US:
            return
        for worker in range(workers):
            held[worker].append(batch)
            if (tick + worker) % (REPORT_US // recording.TICK_US) == 0:
                yield worker, encode(_as_report(Batch.joined(held[worker]), worker))
                held[worker] = []


def _as_report(batch, worker):
    first = worker * 10**8
    events = [replace(each, request=first + each.request) for each in batch.events if type(each) in (Due, Sent, Ended)]
    for event in events:
        if type(event) is Due:
            event.user += worker * recording.STREAMS
    rows = np.array(rows_of(batch.outputs), np.int64)
    rows[:, 0] += first
    return Report(batch.watermark_us, events, rows.tobytes())


def with_made_up_workers(folder, workers):
    """The main process's µs of CPU a token, over the last 10 s, which hold one window of steps."""
    merger = Merger(workers)
    merger.insert(LevelBegan(0, Stage(Setting(workers * recording.STREAMS))))
    collector = Collector(recording.INFO, Path(folder, "made-up.db"), None, None, watched=False)
    cpu_s = tokens = snapshots = 0
    for worker, frame in frames(workers):
        began_s = time.process_time()
        report = decode_answer(frame)
        outputs = Outputs.unpacked(report.outputs)
        merger.add(worker, Batch(report.watermark_us, report.events, outputs))
        if batch := merger.release():
            collector.add(batch)
        if collector.fold.now_us > snapshots * SNAPSHOT_US:
            snapshots += 1
            collector.snapshots.snapshot()
        if report.watermark_us > MADE_UP_US - 10_000_000:
            cpu_s += time.process_time() - began_s
            tokens += len(outputs)
    collector.close()
    return 1e6 * cpu_s / tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--workers", type=int, default=16)
    options = parser.parse_args()
    keep_freed_memory()  # as the command does
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        main_us, worker_us = with_one_worker(folder, options.seconds)
        print(f"the worker       {worker_us:.1f} µs a token")
        print(f"the main process {main_us:.2f} µs a token: 1/{worker_us / main_us:.0f}")
        main_us = with_made_up_workers(folder, options.workers)
        print(f"with {options.workers} workers  {main_us:.2f} µs a token: 1/{worker_us / main_us:.0f}")


if __name__ == "__main__":
    main()
