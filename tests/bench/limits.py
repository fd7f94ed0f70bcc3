"""The engine and the dashboard at their limits, with all of phasescope on one core and recording on.

uv run python -m tests.bench.limits [start arrivals long_prompts big_files slow_streams recording growth dashboard]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.rig import CORES, PHASESCOPE, Terminal, cost_of, cost_of_family, metronome, on_core, watch_steal
from tests.bench.workload_files import FILES

BARE = "--no-preflight --model m --json result.json"


def run(server, flags, folder):
    """The summary, the peak memory in MB, and the seconds until the first request."""
    command = [PHASESCOPE, "run", server.url, *f"{BARE} {flags}".split()]
    began = time.monotonic()
    client = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=on_core(-1)
    )
    while client.poll() is None and not server.truth()["started"]:
        time.sleep(0.02)
    first_s, memory_mb = time.monotonic() - began, 0
    while client.poll() is None:
        memory_mb = max(memory_mb, cost_of_family(client.pid).memory_mb)
        time.sleep(0.5)
    return json.loads(Path(folder, "result.json").read_text()), memory_mb, first_s


def errors_ms(summary, truth):
    pairs = (("ttft_ms", "p50"), ("ttft_ms", "p99"), ("itl_ms", "p99"))
    return ", ".join(f"{name} {p} {summary[name][p] - truth[name][p]:+.2f}" for name, p in pairs)


def start(folder):
    times_s = []
    for _ in range(9):
        began = time.monotonic()
        subprocess.run([PHASESCOPE, "--help"], stdout=subprocess.DEVNULL, check=True, preexec_fn=on_core(-1))
        times_s.append(time.monotonic() - began)
    return f"--help takes {statistics.median(times_s):.3f} s"


def arrivals(folder):
    with metronome() as server:
        summary, *_ = run(server, "--rate 1000 --duration 15s --input-tokens 32 --output-tokens 4", folder)
    late_ms, ok = summary["client"]["send_late_ms_p99"], summary["requests"]["ok"]
    return f"at 1,000 requests a second, sends are {late_ms:.2f} ms late at p99 ({ok:,} ok)"


def long_prompts(folder):
    """Arrivals of both classes at once, so that the short ones meet the building and sending of the long."""
    mix = "[[class]]\nname='long'\nweight={}\ninput_tokens=100000\n[[class]]\nname='short'\nweight=9\ninput_tokens=32\n"
    late_ms = []
    for weight, rate in ((0, 180), (1, 200)):
        Path(folder, "mix.toml").write_text(mix.format(weight))
        with metronome() as server:
            summary, *_ = run(server, f"mix.toml --rate {rate} --duration 15s --output-tokens 4", folder)
        late_ms.append(summary["client"]["send_late_ms_p99"])
    return "sends are {:.2f} ms late at p99 without 20 prompts of 100,000 tokens a second, and {:.2f} with".format(
        *late_ms
    )


def big_files(folder):
    found = []
    for name, write in FILES.items():
        with Path(folder, name).open("w") as file:
            write(file, 1)
        flags = f"--dataset {name} --concurrency 64" if name.startswith("dataset") else f"--trace {name}"
        with metronome() as server:
            _, memory_mb, first_s = run(server, f"{flags} --duration 5s", folder)
        found.append(f"{name} {first_s:.2f} s to the first request, {memory_mb:.0f} MB")
        Path(folder, name).unlink()
    return "; ".join(found)


def slow_streams(folder):
    with metronome("-i 1000") as server:
        flags = "--concurrency 10000 --requests 10000 --ramp 10s --output-tokens 25"
        summary, memory_mb, _ = run(server, flags, folder)
        truth = server.truth()
    return (
        f"{truth['peak_open']:,} streams open, {summary['requests']}, {memory_mb:.0f} MB; {errors_ms(summary, truth)}"
    )


def recording(folder):
    costs_us = {"--label recorded": [], "--no-record": []}
    for flag in [*costs_us] * 3:
        with metronome() as server:
            costs_us[flag].append(_cost_us(server, f"{server.url} {flag}", folder))
    return "{:.2f} µs a token with recording, {:.2f} without".format(*map(statistics.median, costs_us.values()))


def _cost_us(server, flags, folder):
    command = [PHASESCOPE, "run", *f"{flags} {BARE} -c 512 --output-tokens 200 --duration 12s --ramp 1".split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, preexec_fn=on_core(-1), **quiet) as client:
        samples = []
        for wait_s in (3.5, 8):
            time.sleep(wait_s)
            samples.append((cost_of_family(client.pid).cpu_s, server.truth()["tokens"]))
    (cpu_before_s, tokens_before), (cpu_s, tokens) = samples
    return 1e6 * (cpu_s - cpu_before_s) / (tokens - tokens_before)


def growth(folder):
    """phasescope may use every core, the server's too."""
    with metronome() as server:
        command = [PHASESCOPE, "run", server.url, *f"{BARE} -c 900 -n 5400 --output-tokens 200".split()]
        subprocess.run(command, cwd=folder, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, CORES))
        summary, truth = json.loads(Path(folder, "result.json").read_text()), server.truth()
    client = summary["client"]
    return (
        f"900 users and 5,400 requests: {client['workers']} workers; the server saw {truth['started']:,} requests and "
        f"at most {truth['peak_open']} at once; {client['blurred_gaps'] / truth['tokens']:.2%} of gaps blurred"
    )


def dashboard(folder):
    lines = []
    for streams in (256, 1024):
        with metronome() as server:
            screen = Terminal(folder, f"run {server.url} {BARE} --concurrency {streams} --output-tokens 200")
            try:
                time.sleep(5)
                shares = [
                    f"{view} {_cpu_share(screen, key):.1%}" for key, view in (("1", "live view"), ("2", "streams view"))
                ]
                screen.press("1")
                waits_ms = [_key_wait_ms(screen, key) for key in "+-" * 8]
                screen.press("q")
                time.sleep(3)
            finally:
                screen.close()
            summary = json.loads(Path(folder, "result.json").read_text())
            lines.append(
                f"{streams} streams: the screen's process takes {', '.join(shares)} of a core; a key shows in "
                f"{statistics.median(waits_ms):.0f} ms, at worst {max(waits_ms):.0f}; "
                f"{errors_ms(summary, server.truth())}; "
                f"{summary['client']['blurred_gaps'] / summary['itl_ms']['count']:.3%} of gaps blurred"
            )
    return "\n".join(lines)


def _cpu_share(screen, key, seconds=10):
    screen.press(key)
    time.sleep(1)
    before_s = cost_of(screen.pid).cpu_s
    time.sleep(seconds)
    return (cost_of(screen.pid).cpu_s - before_s) / seconds


def _key_wait_ms(screen, key):
    """Until the dial's number changes, tmux's own round trips included."""

    def dial():
        return screen.text().partition("◀")[2].partition("▶")[0]

    time.sleep(0.37)
    before, began = dial(), time.monotonic()
    screen.press(key)
    while dial() == before and time.monotonic() - began < 5:
        pass
    return (time.monotonic() - began) * 1000


BENCHMARKS = {
    each.__name__: each
    for each in (start, arrivals, long_prompts, big_files, slow_streams, recording, growth, dashboard)
}

if __name__ == "__main__":
    on_core(0)()
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            stolen_share = watch_steal()
            result = BENCHMARKS[name](scratch)
            print(f"{name}: {result} (the host stole {stolen_share():.1%} of the core)", flush=True)
