"""Time and memory of the workload: huge files, 100,000-token prompts and images.

    python -m tests.bench.workload_files [--scale 0.1] [CASE ...]

Each file is written to a temporary folder (1 GB at most at a time) and read in a fresh process.
"""

import argparse
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from itertools import count, islice
from pathlib import Path

from phasescope.profile.model import Profile, RequestClass, Setting
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration, Writer
from phasescope.workload.trace import read_trace
from phasescope.workload.trace_formats import TraceRow
from phasescope.workload.validate import check_files
from tests.fake_server import DONE, FakeServer, token

TRACE_ROWS = 1_000_000
DATASET_BYTES = 10**9
TIMED_CALLS = 100_000
SETTING = Setting()


def azure(file, scale):
    file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n")
    for n in range(int(TRACE_ROWS * scale)):
        file.write(f"{datetime(2024, 5, 10) + timedelta(seconds=n * 0.0371)},{100 + n % 4000},{1 + n % 300}\n")


def mooncake(file, scale):
    for n in range(int(TRACE_ROWS * scale)):
        ids = [0, *range(n * 50 + 1, n * 50 + 2 + n % 48)]
        row = {"timestamp": n * 30, "input_length": len(ids) * 512 - 9, "output_length": 300, "hash_ids": ids}
        file.write(json.dumps(row) + "\n")


def conversations(scale):
    writer = Writer(1)
    written = 0
    for n in count():
        turns = [{"from": who, "value": writer.prompt(n * 4 + k, 300)} for k, who in enumerate(["human", "gpt"] * 2)]
        row = json.dumps({"id": n, "conversations": turns})
        yield row
        written += len(row)
        if written >= DATASET_BYTES * scale:
            return


def json_lines(file, scale):
    file.writelines(row + "\n" for row in conversations(scale))


def json_array(file, scale):
    file.writelines(("," if n else "[") + row for n, row in enumerate(conversations(scale)))
    file.write("]")


def gzipped(file, scale):
    """A gzip file may be many members end to end, so a hundredth is compressed once and written a hundred times."""
    member = gzip.compress("".join(row + "\n" for row in conversations(scale / 100)).encode(), 1)
    file.buffer.writelines([member] * 100)


FILES = {
    "azure.csv": azure,
    "mooncake.jsonl": mooncake,
    "dataset.jsonl": json_lines,
    "dataset.json": json_array,
    "dataset.jsonl.gz": gzipped,
}


def spread(calls):
    """The time that each step of an iterator takes."""
    times_ms = []
    last = time.perf_counter()
    for _ in calls:
        times_ms.append((time.perf_counter() - last) * 1000)
        last = time.perf_counter()
    times_ms.sort()
    p50, p99 = (times_ms[int(len(times_ms) * share)] for share in (0.5, 0.99))
    return f"p50 {p50:.3f} ms, p99 {p99:.3f} ms, max {times_ms[-1]:.2f} ms"


def read(path):
    began = time.perf_counter()
    is_dataset = Path(path).name.startswith("dataset.")
    profile = Profile(seed=1, classes=(RequestClass(dataset=path),)) if is_dataset else Profile(seed=1, trace=path)
    check_files(profile)
    workload = Workload(profile, Calibration(), nonce=1)
    if is_dataset:
        prompts = (workload.first(SETTING) for _ in count())
    else:
        prompts = (workload.for_row(row, SETTING) for row in read_trace(profile, print))
    next(prompts)
    first_s = time.perf_counter() - began
    each = spread(islice(prompts, TIMED_CALLS))
    rows = 1 + TIMED_CALLS + sum(1 for _ in islice(prompts, 50_000 if is_dataset else None))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    size = f"{Path(path).name} ({Path(path).stat().st_size / 1e6:,.0f} MB)"
    print(f"{size}: first prompt {first_s:.2f} s; then {each}; peak {peak_mb:.0f} MB after up to {rows:,} rows")


def long_prompts():
    began = time.perf_counter()
    workload = Workload(Profile(seed=1, classes=(RequestClass(input_tokens=100_000),)), Calibration(), nonce=1)
    print(f"start-up with no files: {(time.perf_counter() - began) * 1000:.1f} ms")
    print("100,000 tokens:", spread(workload.first(SETTING) for _ in range(2000)))
    rows = (TraceRow(0, 100_000, 10, tuple(range(n, n + 196)), 512) for n in range(2000))
    print("100,000 tokens in trace blocks:", spread(workload.for_row(row, SETTING) for row in rows))


def images():
    """The time to make a request's images, and how late a real run's sends are with and without them."""
    for side in (512, 1024, 2048):
        workload = Workload(Profile(classes=(RequestClass(images=1, image_size=(side, side)),)), Calibration(), 1)
        url = workload.first(SETTING).messages[0]["content"][1]["image_url"]["url"]
        print(f"{side}x{side} ({len(url) / 1000:,.0f} kB):", spread(workload.first(SETTING) for _ in range(2000)))
    with FakeServer(answer_at_once) as server:
        for flags in ("", "--images 1 --image-size 1024x1024", "--images 4 --image-size 1024x1024"):
            command = (
                f"run {server.url} --no-preflight --model m --rate 50 --arrival constant -d 6s --workers 1 {flags}"
            )
            options = ["--no-record", "--json", "-"]
            run = subprocess.run([sys.executable, "-m", "phasescope", *command.split(), *options], capture_output=True)
            print(f"50 req/s {flags or 'with no images'}:", json.loads(run.stdout)["client"])


def answer_at_once(request):
    request.body = None  # the server keeps its requests
    request.begin()
    request.write(token(finish="stop") + DONE)
    request.write(b"")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["prompts", "images", *FILES], help=f"prompts, images, {', '.join(FILES)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="of the files' sizes")
    parser.add_argument("--read", metavar="FILE", help="measure this file alone; a dataset must be named dataset.*")
    options = parser.parse_args()
    if options.read:
        read(options.read)
        return
    for case in options.cases:
        if case == "prompts":
            long_prompts()
            continue
        if case == "images":
            images()
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, case)
            with path.open("w") as file:
                FILES[case](file, options.scale)
            subprocess.run([sys.executable, "-m", __spec__.name, "--read", path], check=True)


if __name__ == "__main__":
    main()
