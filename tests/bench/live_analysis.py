"""The share of a core that folding and reading a live run takes, at 1,000 streams of 50 tokens a second.

python -m tests.bench.live_analysis [CASE...]
"""

import random
import sys
import time

import numpy as np

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import Batch, Outputs
from phasescope.events import OK, Due, Ended, Sent, Served, Usage
from phasescope.profile.model import Slo
from phasescope.session.run_thread import snapshot_interval_s
from tests.scripted_runs import IDLE, Script, cut

STREAMS = 1000
SECONDS = 45
GAP_US = 20_000
BATCH_EVERY_US = 125_000  # workers hand their events over five to ten times a second
CASES = {
    "streams in step": (True, 1, False),
    "streams out of step": (False, 1, False),
    "16 named replicas": (True, 16, True),
    "16 replicas that nothing names": (True, 16, False),
}


def whole_run(in_step, replicas, named):
    rng = random.Random(0)
    script = Script(IDLE, slo=Slo(ttft_ms=500, tpot_ms=50)).level(0, STREAMS)
    outputs, number = [], 0
    for user in range(STREAMS):
        replica = user % replicas
        gap_us = GAP_US + 200 * replica  # so that they drift apart
        due_us = rng.randrange(10**6)
        while due_us < SECONDS * 10**6:
            number += 1
            first_us = due_us + 100_000
            if in_step:
                first_us += (replica * gap_us // replicas - first_us) % gap_us + 5 * user // replicas
            at_us = first_us + gap_us * np.arange(rng.randint(100, 300))
            rows = Outputs(np.full(len(at_us), number), at_us, np.full(len(at_us), 4))
            outputs.append(rows)
            script.events += [Due(due_us, number, user, 0, 128, len(rows)), Sent(due_us, number)]
            script.events += [Served(due_us, number, f"worker-{replica}")] * named
            due_us = int(at_us[-1]) + 100
            script.events.append(Ended(due_us, number, OK, usage=Usage(128, len(rows))))
    return script.info, Batch(SECONDS * 10**6, script.events, Outputs.joined(outputs)).split(SECONDS * 10**6)[0]


def main():
    for title in sys.argv[1:] or CASES:
        info, whole = whole_run(*CASES[title])
        seconds = cut(whole, range(0, whole.watermark_us, 10**6))
        batches = [each for second in seconds for each in cut(second, _ticks(second.watermark_us))]
        fold = Fold(info)
        builder = SnapshotBuilder(fold)
        fold_s = snapshot_s = next_snapshot_us = snapshots = 0
        for batch in batches:
            began_s = time.process_time()
            fold.add(batch)
            folded_s = time.process_time()
            fold_s += folded_s - began_s
            if batch.watermark_us >= next_snapshot_us:
                builder.snapshot()
                took_s = time.process_time() - folded_s
                snapshot_s += took_s
                snapshots += 1
                next_snapshot_us = batch.watermark_us + 1e6 * snapshot_interval_s(took_s, for_screen=True)
        print(f"{title}: the fold takes {fold_s / SECONDS:.1%} of a core,")
        print(f"  and {snapshots / SECONDS:.1f} snapshots a second take {snapshot_s / SECONDS:.1%}")
        fleet = builder.levels()[0][0].fleet
        print(f"  {fleet.count if fleet else 'no'} replicas were found")


def _ticks(until_us):
    return range(max(0, until_us - 10**6) + BATCH_EVERY_US, until_us, BATCH_EVERY_US)


if __name__ == "__main__":
    main()
