"""Planted faults and healthy fleets behind real routers: is the problem named, and the right replica?

    python -m tests.bench.fleets record FOLDER
    python -m tests.bench.fleets score FOLDER

Recording needs Linux, nginx and nats-server. PHASESCOPE_ROUTERS names a folder with a virtual environment for each of
smg, vllm-router, sglang-router and dynamo, and with SmolLM2's tokenizer in dynamo/smollm2.

A run is right if `fleet.problem` is the planted one, `fleet.count` is the number of workers, and any outlier is the
planted worker. Where replies do not name it, that is the replica with the slowest streams or the smallest batch.
"""

import argparse
import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import phasescope
from tests.bench.fleet_servers import Dynamo, Router, llama_worker, simulated_worker

MIXED = "--input-tokens 300..1500 --output-tokens 40..120"
TURNS = "--input-tokens 3000 --turns 4 --output-tokens 16"
LLAMA = "--input-tokens 24..64 --output-tokens 24..48"
LONG = "--input-tokens 6000 --output-tokens 32"
SLOW = {"slower": 2}
FEW_PREFILL = ["prefill", "decode", "decode"]
FEW_DECODE = ["prefill", "prefill", "decode --max-num-seqs 4"]


@dataclass(frozen=True)
class Setup:
    """The last worker is the one with any fault."""

    name: str
    router: str
    policy: str
    workers: list  # the settings of each
    load: str
    problem: str | None = None
    last_listed: int = 1  # so many times, which weights it

    @property
    def is_real(self):
        return self.name.startswith("llama")


SETUPS = [
    Setup("smg", "smg", "round_robin", [{}] * 4, f"-c 24 {MIXED}"),
    Setup("smg-by-prefix", "smg", "cache_aware", [{}] * 3, f"-c 7 {TURNS}"),
    Setup("smg-full", "smg", "power_of_two", [{"batch_limit": 4}] * 3, f"-c 24 {MIXED}"),
    Setup("smg-slow", "smg", "round_robin", [{}, {}, {}, {"slower": 3}], f"--rate 6 {MIXED}", "slow_replica"),
    Setup("smg-limit", "smg", "round_robin", [{}, {}, {"batch_limit": 4}], f"-c 27 {MIXED}", "slow_replica"),
    Setup("smg-apart", "smg", "random", [{}] * 3, f"-c 7 {TURNS}", "cache_misses"),
    Setup("header", "nginx-header", "random", [{}] * 4, f"--rate 8 {MIXED}"),
    Setup("header-weighted", "nginx-header", "round_robin", [{}] * 3, f"--rate 7 {MIXED}", "uneven_load", 4),
    Setup("header-slow", "nginx-header", "least_conn", [{}, {}, {"slower": 1.5}], f"-c 18 {MIXED}", "slow_replica"),
    Setup("nginx", "nginx", "least_conn", [{}] * 3, f"-c 18 {MIXED}"),
    Setup("nginx-slow", "nginx", "round_robin", [{}, {}, SLOW], f"--rate 6 {MIXED}", "slow_replica"),
    Setup("nginx-one", "nginx", "round_robin", [{"cache_tokens": 12_000}], f"-c 24 {MIXED}"),
    Setup("vllm-router-full", "vllm-router", "round_robin", [{"batch_limit": 4}] * 3, f"-c 24 {MIXED}"),
    Setup("vllm-router-slow", "vllm-router", "power_of_two", [{}, SLOW], f"-c 16 {MIXED}", "slow_replica"),
    Setup("vllm-router-apart", "vllm-router", "random", [{}] * 2, f"-c 9 {TURNS}", "cache_misses"),
    Setup("sglang-router", "sglang-router", "random", [{}] * 2, f"-c 16 {MIXED}"),
    Setup("sglang-router-slow", "sglang-router", "round_robin", [{}, {}, {}, SLOW], f"-c 28 {MIXED}", "slow_replica"),
    Setup("dynamo", "dynamo", "round-robin", ["agg"] * 3, f"-c 12 {MIXED}"),
    Setup("dynamo-by-prefix", "dynamo", "kv", ["agg"] * 3, f"-c 5 --think-time 0.3s {TURNS}"),
    Setup("dynamo-apart", "dynamo", "random", ["agg"] * 3, f"-c 5 --think-time 0.3s {TURNS}", "cache_misses"),
    Setup("dynamo-pools", "dynamo", "round-robin", ["prefill", "decode"] * 2, f"--rate 6 {MIXED}"),
    Setup("dynamo-prefill", "dynamo", "round-robin", FEW_PREFILL, f"-c 16 {LONG}", "prefill_pool"),
    Setup("dynamo-decode", "dynamo", "round-robin", FEW_DECODE, f"-c 16 {MIXED}", "decode_pool"),
    Setup("llama-nginx", "nginx", "least_conn", [{}, {}], f"-c 8 {LLAMA}"),
    Setup("llama-vllm-router", "vllm-router", "round_robin", [{}, {}], f"-c 10 {LLAMA}"),
    Setup("llama-slow", "nginx", "least_conn", [{}, {"shares_its_core": True}], f"-c 8 {LLAMA}", "slow_replica"),
    Setup("llama-limit", "nginx", "least_conn", [{}, {"slots": 2}], f"-c 12 {LLAMA}", "slow_replica"),
    Setup("llama-one", "nginx", "round_robin", [{}], f"-c 6 {LLAMA}"),
]


def record(setup, folder, seed):
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = [""]
        if setup.router == "dynamo":
            front = Dynamo(scratch, setup.policy, setup.workers)
        else:
            urls = [
                stack.enter_context(llama_worker(scratch, index, **each) if setup.is_real else simulated_worker(**each))
                for index, each in enumerate(setup.workers)
            ]
            listed = urls + urls[-1:] * (setup.last_listed - 1)
            front = Router(scratch, setup.router, setup.policy, listed, "smollm2" if setup.is_real else "sim-70b")
        stack.enter_context(front)
        flags = [*shlex.split(setup.load), "--duration", "20s", "--model", front.model, "--seed", seed]
        command = [
            sys.executable,
            "-m",
            "phasescope",
            "run",
            front.url,
            *flags,
            "--record",
            folder / f"{setup.name}.db",
        ]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    (folder / f"{setup.name}.txt").write_text(done.stdout + done.stderr)
    if done.returncode == 0:
        (folder / f"{setup.name}.json").write_text(json.dumps({"last_worker": urls[-1].removeprefix("http://")}))
    print(setup.name, "recorded" if done.returncode == 0 else "FAILED", flush=True)


def names_the_last_worker(setup, fleet, last_worker):
    if fleet["known_by"] != "timing":
        return fleet["outlier"].endswith(last_worker)
    if "slots" in setup.workers[-1]:
        return fleet["outlier"] == min(fleet["replicas"], key=lambda each: each["steps"]["batch_mean"])["name"]
    return fleet["outlier"] == min(fleet["replicas"], key=lambda each: each["throughput"]["per_user_tok_s"])["name"]


def score(setups, folder):
    right = accused = several = 0
    for setup in setups:
        (level,) = phasescope.load(folder / f"{setup.name}.db").summary["levels"]
        fleet = level["fleet"] or {"count": 1, "known_by": "", "problem": None, "outlier": None}
        is_right = (fleet["problem"], fleet["count"]) == (setup.problem, len(setup.workers))
        if is_right and fleet["outlier"]:
            truth = json.loads((folder / f"{setup.name}.json").read_text())
            is_right = names_the_last_worker(setup, fleet, truth["last_worker"])
        right += is_right
        accused += bool(fleet["problem"]) and not setup.problem
        several += fleet["count"] > 1 == len(setup.workers)
        found = f"{fleet['count']} of {len(setup.workers)} {fleet['known_by']:7} {fleet['problem'] or 'healthy'}"
        print(f"{setup.name:20} {'right' if is_right else 'WRONG'}  {found}")
    healthy = sum(not setup.problem for setup in setups)
    print(f"{right} of {len(setups)} right; {accused} of {healthy} healthy accused; {several} single servers split")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["record", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="the set-ups whose names begin with one of these, between commas")
    parser.add_argument("--at-once", type=int, default=1, help="how many to record together")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    folder = options.folder.absolute()
    folder.mkdir(exist_ok=True)
    setups = [setup for setup in SETUPS if setup.name.startswith(tuple(options.only.split(",")))]
    recorded = [setup for setup in setups if (folder / f"{setup.name}.json").exists()]
    if options.step == "score":
        score(recorded, folder)
        return
    with ThreadPoolExecutor(options.at_once) as pool:
        for each in [pool.submit(record, setup, folder, options.seed) for setup in setups if setup not in recorded]:
            if each.exception():
                print(repr(each.exception())[-1000:], flush=True)


if __name__ == "__main__":
    main()
