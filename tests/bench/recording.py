"""Size and speed of recording, reporting and replaying a made-up run of 1,024 streams at 50 tokens a second.

python -m tests.bench.recording [--tokens N] [--keep FILE]
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import Batch, Outputs
from phasescope.events import OK, Due, Ended, Finished, IdleTimings, LevelBegan, Pulse, RunInfo, Sent, Usage
from phasescope.profile.model import Profile, Setting, Slo, Stage
from phasescope.session.replay import Replay
from phasescope.sources.fold_cache import FoldCache
from phasescope.sources.recording.writer import Recorder

STREAMS, GAP_US, TICK_US, LEVEL_US = 1024, 20_000, 100_000, 40_000_000
INFO = RunInfo(Profile(slo=Slo(ttft_ms=500, tpot_ms=50)), idle=IdleTimings(20, 8, ((256, 40), (4096, 400)), 20, 0))


def batches(tokens):
    """Answers of 100 to 300 tokens, with jittered gaps and one stall in about 2,000 gaps."""
    rng = np.random.default_rng(1)
    request, left, lengths = np.zeros((3, STREAMS), np.int64)
    next_us = np.zeros(STREAMS, np.int64)
    events, now_us, requests = [], 0, 0

    def begin(user, at_us):
        nonlocal requests
        requests += 1
        request[user], next_us[user] = requests, at_us + rng.integers(80_000, 160_000)
        left[user] = lengths[user] = length = int(rng.integers(100, 301))
        events.extend([Due(at_us, requests, user, 0, int(rng.integers(64, 2000)), length), Sent(at_us + 90, requests)])

    for user in range(STREAMS):
        begin(user, user * 1_000_000 // STREAMS)
    while tokens > 0:
        if now_us % LEVEL_US == 0:
            events.append(LevelBegan(now_us + (now_us > 0), Stage(Setting(STREAMS))))
        now_us += TICK_US
        parts = []
        while len(users := np.flatnonzero(next_us <= now_us)):
            parts.append(part := Outputs(request[users], next_us[users], rng.integers(1, 9, len(users))))
            left[users] -= 1
            stalls_us = 200_000 * (rng.random(len(users)) < 0.0005)
            next_us[users] += rng.normal(GAP_US, 2000, len(users)).astype(np.int64) + stalls_us
            for user, at_us in zip(*(each[left[users] == 0].tolist() for each in (users, part.at_us)), strict=True):
                events.append(Ended(at_us + 30, int(request[user]), OK, usage=Usage(None, int(lengths[user]))))
                begin(user, at_us + 60)
        if now_us % 1_000_000 == 0:
            events.append(Pulse(now_us, 0, 1_000_000, 600_000, tuple(rng.integers(0, 900, 100).tolist())))
        outputs = Outputs.joined(parts)
        tokens -= len(outputs)
        if tokens <= 0:
            events.append(Finished(now_us))
        early, rest = Batch(now_us, events, outputs[np.argsort(outputs.at_us)]).split(now_us)
        events[:] = rest.events
        yield early


def live(path, tokens):
    fold, recorder, cpu_s, outputs = Fold(INFO), Recorder(path, INFO), Counter(), 0
    builder, snapshots = SnapshotBuilder(fold), 0
    cache = FoldCache(None)

    def timed(name, call, *arguments):
        before = time.thread_time()
        call(*arguments)
        cpu_s[name] += time.thread_time() - before

    for batch in batches(tokens):
        outputs += len(batch.outputs)
        timed("fold", fold.add, batch)
        timed("recorder", recorder.add, batch)
        timed("saved states", cache.count, fold, batch)
        if batch.watermark_us >= snapshots * 250_000:
            snapshots += 1
            timed("snapshots", builder.snapshot)
    recorder.close()
    cache.name(recorder.fingerprint.text)
    length_s = fold.now_us / 1e6
    print(f"run      {fold.totals.sent:,} requests and {outputs:,} tokens in {length_s:.0f} s")
    print(f"size     {path.stat().st_size / outputs:.2f} bytes a token")
    parts = ", ".join(f"{name} {spent_s / length_s:.2%}" for name, spent_s in cpu_s.items())
    print(f"live     {cpu_s.total() / length_s:.2%} of a core: {parts}")
    print(f"recorder {cpu_s['recorder'] / outputs * 1e6:.2f} µs a token")


def command(name, *words):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "phasescope", *words], check=True, capture_output=True)
    took_s, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{name}: {took_s:.2f} s; at most {peak_mb:.0f} MB so far")


def seeks(path):
    opened = time.perf_counter()
    with Replay(path) as player:

        def seek(at_s):
            started = time.perf_counter()
            player.seek(at_s)
            while abs(player.snapshot().now_s - at_s) > 1e-5:
                time.sleep(0.002)
            return time.perf_counter() - started

        player.play(paused=True, speed=1)
        length_s, rng = player.position().length_s, random.Random(1)
        seek(0.9 * length_s)
        print(f"seek     {time.perf_counter() - opened:.2f} s to open it and reach nine tenths")
        took_s = [seek(rng.uniform(0, length_s)) for _ in range(30)]
        print(f"seek     then {np.median(took_s):.2f} s at the median of 30, {max(took_s):.2f} s at most")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=40_000_000)
    parser.add_argument("--keep", type=Path, help="where to leave the recording")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.keep or Path(folder, "bench.db")
        os.environ["XDG_CACHE_HOME"] = str(Path(folder, "cache"))
        live(path, options.tokens)
        print(f"cache    {sum(state.stat().st_size for state in Path(folder).rglob('*.fold')) / 1e6:.0f} MB")
        command("report", "report", path)
        command("compare", "compare", path, path)
        seeks(path)
        command("report --csv", "report", path, "--csv", os.devnull)
        os.environ["XDG_CACHE_HOME"] = str(Path(folder, "elsewhere"))
        command("the first report on another machine", "report", path)


if __name__ == "__main__":
    main()
