"""What a capture adds to TTFT and to the gaps between tokens.

The metronome and a run share one core, and the whole capture has the other: its relay, its reading and its screen.
A figure is the run's less the metronome's own record. The row without a capture shows what is not the capture's.
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.rig import PHASESCOPE, Terminal, cost_of_family, metronome, on_core
from tests.fake_server import until

# The capture's flags or None, the metronome's options, and the prompts' length.
CASES = {
    "direct": (None, "", 1000),
    "headless": ("--headless", "", 1000),
    "dashboard": ("", "", 1000),
    "long-direct": (None, "", 30_000),
    "long": ("", "", 30_000),
    "lockstep-direct": (None, "-l", 1000),
    "lockstep": ("", "-l", 1000),
}


@contextlib.contextmanager
def capturing(folder, url, flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    terminal = Terminal(folder, f"capture {url} --listen {port} --trace day.jsonl {flags}")
    try:
        until(lambda: str(port) in terminal.text())
        yield f"http://127.0.0.1:{port}", terminal.pid
    finally:
        terminal.close()


def measure(case, streams, seconds):
    flags, options, input_tokens = CASES[case]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.ExitStack() as stack:
        server = stack.enter_context(metronome(options))
        url, pid = (server.url, None) if flags is None else stack.enter_context(capturing(folder, server.url, flags))
        load = f"-c {streams} -d {seconds} --ramp 1 --input-tokens {input_tokens} --output-tokens 50..150"
        rest = "--no-preflight --model m --metrics off --no-record --workers 1 --headless --json run.json"
        command = [PHASESCOPE, "run", url, *load.split(), *rest.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, preexec_fn=on_core(0))
        truth = server.truth()
        seen = json.loads(Path(folder, "run.json").read_text())
        figures = {
            f"{name} {rank}": seen[f"{name}_ms"][rank] - truth[f"{name}_ms"][rank]
            for name in ("ttft", "itl")
            for rank in ("p50", "p99")
        }
        return figures | {"requests": seen["requests"]["ok"], "MB": cost_of_family(pid).memory_mb if pid else 0}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases:
        rounds = [measure(case, arguments.streams, arguments.seconds) for _ in range(arguments.rounds)]
        medians = (f"{name} {statistics.median(each[name] for each in rounds):.2f}" for name in rounds[0])
        print(f"{case:16}", *medians, sep="   ", flush=True)


if __name__ == "__main__":
    main()
