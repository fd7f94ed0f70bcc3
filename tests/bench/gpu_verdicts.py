"""Steps and verdicts on published measurements of GPU servers. docs/accuracy.md names the sources.

python -m tests.bench.gpu_verdicts FOLDER

FOLDER has results in the layout of `vllm bench serve --save-detailed` as *-users.json, and under engine-side/ a folder
for each run with vLLM's own records: requests.jsonl and timeseries.csv.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

from phasescope.events import ServerReading
from phasescope.sources.results import read_results
from tests.scripted_runs import Script, us


def engine_side_level(folder, metrics):
    """The records have only each answer's first and last token, so the others are spread evenly and show no steps."""
    requests = [json.loads(line) for line in (folder / "requests.jsonl").read_text().splitlines()]
    began_s = min(request["queued_ts"] for request in requests)
    script = Script().level(0, rate=10, requests=len(requests))
    for request in requests:
        queued, first, last = (
            1000 * (request[key] - began_s) for key in ("queued_ts", "first_token_ts", "last_token_ts")
        )
        script.request(queued, np.linspace(first, last, request["output_toks"]), user=-1, length=request["input_toks"])
    end_ms = 1000 * (max(request["last_token_ts"] for request in requests) - began_s) + 1
    rows = list(csv.DictReader((folder / "timeseries.csv").open()))
    has_cache_use = any(float(row["kv_cache_pct"]) for row in rows)
    for row in rows * metrics:
        kv_usage = float(row["kv_cache_pct"]) / 100 if has_cache_use else None
        script.events.append(
            ServerReading(us(1000 * float(row["t"])), int(row["running"]), int(row["waiting"]), kv_usage)
        )
    return script.summary(end_ms).levels[0]


def show(name, level):
    found = level.diagnosis
    print(f"{name}: {found.start.cause} ({found.start.waits_for}), {found.stream.cause}")
    print(f"  {found.start.evidence}\n  {found.stream.evidence}\n  {[each.setting for each in found.advice]}")
    print(f"  {level.steps}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for path in sorted(folder.glob("*-users.json"), key=lambda path: path.stat().st_size):
        show(path.stem, read_results(path).summary.levels[0])
    for run in sorted((folder / "engine-side").iterdir()):
        show(f"{run.name}, with metrics", engine_side_level(run, metrics=True))
        show(f"{run.name}, without", engine_side_level(run, metrics=False))


if __name__ == "__main__":
    main()
