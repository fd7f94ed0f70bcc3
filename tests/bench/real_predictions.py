"""Limits predicted from one probe of a real vLLM, against the limits that a search then measures. About 25 minutes.

python -m tests.bench.real_predictions FOLDER

PHASESCOPE_VLLM_COMMAND starts the server, with SmolLM2-135M-Instruct on one CPU thread. The loads are sized for that.
Recordings that are already in FOLDER are not made again.
"""

import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.bench.real_servers import FlaggedVllm

SHORT = "--input-tokens 50..110 --output-tokens 15..35 --slo ttft=3s,tpot=300ms"
LONG = "--input-tokens 200..400 --output-tokens 20..40 --slo ttft=5s,tpot=450ms"
LEVEL = "--duration 30s"


@dataclass(frozen=True)
class Case:
    name: str
    workload: str
    server_flags: str = ""
    change: str = ""  # the same, as `predict` is told it


CASES = [
    Case("short", SHORT),
    Case("long", LONG),
    Case("short-again", SHORT),  # shows the machine's drift
    Case("short-batch-4", SHORT, "--max-num-seqs 4", "--set batch_limit=4"),
    Case("long-chunks-64", LONG, "--max-num-batched-tokens 64 --max-num-seqs 32", "--set chunk_tokens=64"),
]


def phasescope(arguments):
    command = [sys.executable, "-m", "phasescope", *arguments.split(), "--json", "-"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)


def predicted(case, folder, load=""):
    return phasescope(f"predict {folder}/probe.db {case.workload} {case.change} {load}")


def record(folder):
    missing = [case for case in CASES if not (folder / f"{case.name}.db").exists()]
    for flags, cases in itertools.groupby(missing, lambda case: case.server_flags):
        with FlaggedVllm(folder, flags) as server:
            if not (folder / "probe.db").exists():
                phasescope(f"probe {server.url} --record {folder}/probe.db")
            for case in cases:
                start = f"--concurrency {predicted(case, folder)['capacity']['best']}"
                phasescope(f"search {server.url} {case.workload} {LEVEL} {start} --record {folder}/{case.name}.db")
                print("recorded", case.name, flush=True)


def score(case, folder):
    capacity = predicted(case, folder)["capacity"]
    measured = phasescope(f"report {folder}/{case.name}.db")
    found = measured["capacity"]
    print(f"{case.name}: predicted {capacity['best']} {capacity['range']}, measured {found['best']} {found['range']}")
    for level in measured["levels"]:
        (expected,) = predicted(case, folder, f"--concurrency {level['concurrency']}")["levels"]
        parts = []
        for group, name in (("ttft_ms", "p50"), ("tpot_ms", "p50"), ("throughput", "output_tok_s")):
            true = (level[group] or {}).get(name)
            if true:
                parts.append(f"{group} {true:.0f}, predicted {expected[group][name] / true - 1:+.0%}")
        print(f"  {level['label']}: {'; '.join(parts)}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(exist_ok=True)
    record(folder)
    for case in CASES:
        score(case, folder)
