"""A server for `tune` to start. With more requests open than --slots, a first token comes late."""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.fake_server import FakeServer

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--slots")
parser.add_argument("--api-key")
parser.add_argument("--stubborn", action="store_true", help="ignore SIGTERM, and start a child that detaches itself")
parser.add_argument("--stop-s", type=float, default=0, help="how long it takes to shut down")
options = parser.parse_args()

print("arguments:", sys.argv[1:], "token:", os.environ.get("HF_TOKEN"), "\x1b[2J<b>", flush=True)
start = {"slots": options.slots, "pids": [os.getpid()], "nice": os.nice(0), "blas": os.getenv("OPENBLAS_NUM_THREADS")}


def shut_down(*_):
    Path("stopping").touch()
    time.sleep(options.stop_s)
    Path("stopped").touch()
    os._exit(0)


start["after_a_stop"] = Path("stopped").exists()
if options.stop_s:
    signal.signal(signal.SIGTERM, shut_down)
if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    detach = "import os, time\nif pid := os.fork(): print(pid)\nelse: os.close(1); os.setsid(); time.sleep(100)"
    start["pids"].append(int(subprocess.check_output([sys.executable, "-c", detach])))
with Path("starts.jsonl").open("a") as starts:
    starts.write(json.dumps(start) + "\n")
if options.slots == "broken" or (options.slots == "3" and Path("gpu-in-use").exists()):
    sys.exit("no such number of slots")
if options.slots == "hangs":
    time.sleep(100)


async def script(request):
    if options.slots == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if options.slots == "mute":
        await asyncio.sleep(100)
    if options.api_key and request.headers.get("authorization") != f"Bearer {options.api_key}":
        return request.refuse(401, "no key")
    if server.open > int(options.slots):
        await asyncio.sleep(0.7)
    return False


with FakeServer(script, ttft_s=0, gap_s=0.15, port=options.port) as server:
    time.sleep(100)
