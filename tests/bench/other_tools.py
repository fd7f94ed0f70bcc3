"""How well other tools' results are read, and what a result of 1 GB costs.

python -m tests.bench.other_tools [FILE ...]    more files to hold against their own figures, in place of the large ones
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.other_tools.agreement import SAMPLES, WITH_TOKEN_TIMES, differences

SIZE = 10**9
USERS = 256
ANSWER_TOKENS = 500
GAPS_S = [random.Random(index).uniform(0.015, 0.025) for index in range(ANSWER_TOKENS - 1)]
LATENCY_S = 0.1 + sum(GAPS_S)


def start_s(request):
    wave, user = divmod(request, USERS)
    return wave * (LATENCY_S + 0.001) + user / USERS


def write_vllm(file):
    gaps = json.dumps(GAPS_S)
    count = SIZE // len(gaps)
    fields = {
        "max_concurrency": USERS,
        "duration": start_s(count - 1) + LATENCY_S,
        "completed": count,
        "input_lens": [200] * count,
        "output_lens": [ANSWER_TOKENS] * count,
        "ttfts": [0.1] * count,
        "start_times": [start_s(request) for request in range(count)],
    }
    file.write(json.dumps(fields)[:-1] + ', "itls": [' + gaps)
    file.writelines(", " + gaps for _ in range(count - 1))
    file.write("]}")
    return count


def write_aiperf(file):
    record = json.loads((SAMPLES / "aiperf-rate/profile_export.jsonl").read_text().splitlines()[0])
    record["metadata"] |= {"request_start_ns": "START", "request_end_ns": None}
    record["metrics"] |= {
        "inter_chunk_latency": {"value": [round(1000 * gap, 6) for gap in GAPS_S], "unit": "ms"},
        "request_latency": {"value": 1000 * LATENCY_S, "unit": "ms"},
        "time_to_first_token": {"value": 100, "unit": "ms"},
        "output_sequence_length": {"value": ANSWER_TOKENS, "unit": "tokens"},
    }
    line = json.dumps(record) + "\n"
    count = SIZE // len(line)
    file.writelines(line.replace('"START"', str(round(start_s(request) * 1e9))) for request in range(count))
    return count


def write_guidellm(file):
    report = json.loads((SAMPLES / "guidellm-rate.json").read_text())
    benchmark = report["benchmarks"][0]
    request = json.dumps(benchmark["requests"]["successful"][0])
    count = SIZE // len(request)
    benchmark["requests"]["successful"] = ["REQUESTS"]
    benchmark["metrics"]["request_totals"]["successful"] = count
    before, after = json.dumps(report).split('"REQUESTS"')
    file.write(before + request)
    file.writelines("," + request for _ in range(count - 1))
    file.write(after)
    return count


def measure(write):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.json")
        summary = Path(folder, "summary.json")
        with path.open("w") as file:
            count = write(file)
        began = time.monotonic()
        command = [sys.executable, "-m", "phasescope", "report", path, "--json", summary]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        assert json.loads(summary.read_text())["requests"]["ok"] == count
        print(
            f"{write.__name__.removeprefix('write_')}: {path.stat().st_size / 1e9:.2f} GB, {count:,} requests, "
            f"{time.monotonic() - began:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU), "
            f"{usage.ru_maxrss / 1024:.0f} MB",
            flush=True,
        )


def main():
    for path in [*WITH_TOKEN_TIMES, *map(Path, sys.argv[1:])]:
        found = differences(path)
        worst = max(found, key=lambda name: abs(found[name]))
        print(f"{path.name}: {len(found)} figures, and the largest difference is {found[worst]:+.2%}, in {worst}")
    if not sys.argv[1:]:
        for write in (write_vllm, write_aiperf, write_guidellm):
            measure(write)


if __name__ == "__main__":
    main()
