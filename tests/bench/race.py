"""Runs load testers in turn against the metronome, and prints what each costs and how far it is from the truth.

    uv run python -m tests.bench.race --streams 512 --rounds 3 phasescope vllm aiperf

`bare` is a Python loop that only reads and parses. Any other name is phasescope on another kind of traffic.
The server has one core, and all of a client's processes share another. The peers and a tokenizer
for them are downloaded on first use, about 1.5 GB in all.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from functools import partial
from pathlib import Path

from tests.bench.rig import CACHE, PHASESCOPE, cost_of_family, metronome, on_core, watch_steal

PROMPT_TOKENS, ANSWER_TOKENS, WAVES = 128, 200, 3
CPU = "CPU a token, µs"
TOKENIZER = "openai-community/gpt2"


# Each with phasescope's flags and the metronome's.
TRAFFIC = {
    "phasescope": ("", ""),
    "counted": ('--extra-body {"stream_options":{"continuous_usage_stats":true}}', ""),
    "reasoning": ("", "-k reasoning"),
    "tools": ("", "-k tools"),
    "turns": (f"--turns {WAVES}", ""),
    "tool-turns": (f"--turns {WAVES}", "-k tools"),
    **{api: (f"--api {api}", "") for api in ("completions", "responses", "anthropic", "ollama")},
    "tls": ("--insecure", ""),
}


def phasescope(flags, url, streams):
    command = (
        f"run {url} --headless --no-preflight --model metronome --concurrency {streams} --requests {streams * WAVES} "
        f"--input-tokens {PROMPT_TOKENS} --output-tokens {ANSWER_TOKENS} --json result.json {flags}"
    )

    def read(result):
        return result["ttft_ms"]["p50"], result["ttft_ms"]["p99"], result["itl_ms"]["p99"], result["itl_ms"]["count"]

    return [PHASESCOPE, *command.split()], "result.json", read


def bare(url, streams):
    """The floor for any Python client. It measures nothing."""
    script = Path(__file__).with_name("bare_client.py")
    return [sys.executable, script, *map(str, (url, streams, WAVES, ANSWER_TOKENS))], None, None


def vllm(url, streams):
    """`vllm bench serve` in its Rust form, which ships inside vLLM's wheel."""
    program, tokenizer = CACHE / "vllm/vllm-rs", CACHE / "gpt2"
    if not program.exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["uvx", "pip", "download", "-q", "--no-deps", "vllm==0.35.0", "-d", folder], check=True)
            zipfile.ZipFile(next(Path(folder).glob("vllm*.whl"))).extract("vllm/vllm-rs", CACHE)
        program.chmod(0o755)
    tokenizer.mkdir(exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        if not (tokenizer / name).exists():
            urllib.request.urlretrieve(f"https://huggingface.co/{TOKENIZER}/resolve/main/{name}", tokenizer / name)
    command = (
        f"bench serve --backend openai-chat --endpoint /v1/chat/completions --base-url {url} --model metronome "
        f"--dataset-name random --random-input-len {PROMPT_TOKENS} --random-output-len {ANSWER_TOKENS} "
        f"--max-concurrency {streams} --num-prompts {streams * WAVES} "
        "--ready-check-timeout-sec 0 --disable-tqdm --save-result --result-filename result.json"
    )

    def read(result):
        return result["median_ttft_ms"], result["p99_ttft_ms"], result["p99_itl_ms"], None

    return [program, *command.split(), "--tokenizer", tokenizer], "result.json", read


def aiperf(url, streams):
    program = CACHE / "aiperf/bin/aiperf"
    if not program.exists():
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", sys.executable, CACHE / "aiperf"], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "--python", CACHE / "aiperf", "aiperf==0.13.0"], check=True)
    command = (
        f"profile --url {url} --model metronome --tokenizer {TOKENIZER} --endpoint-type chat --streaming --ui none "
        f"--no-gpu-telemetry --no-server-metrics --use-server-token-count --isl {PROMPT_TOKENS} --osl {ANSWER_TOKENS} "
        f"--concurrency {streams} --request-count {streams * WAVES} --artifact-dir ."
    )

    def read(result):
        ttft = result["time_to_first_token"]
        return ttft["p50"], ttft["p99"], result["inter_chunk_latency"]["p99"], None

    return [program, *command.split()], "profile_export_aiperf.json", read


TOOLS = {name: partial(phasescope, flags) for name, (flags, _) in TRAFFIC.items()}
TOOLS |= {tool.__name__: tool for tool in (bare, vllm, aiperf)}


def measure(name, streams):
    tls = name == "tls"
    serving = metronome(f"-x 1800 {TRAFFIC.get(name, ('', ''))[1]}", tls)
    with tempfile.TemporaryDirectory() as folder, serving as server, tempfile.TemporaryFile() as log:
        command, result_file, read = TOOLS[name](server.url.replace("http", "https") if tls else server.url, streams)
        began, start_s, samples, stolen_share = time.monotonic(), None, [], watch_steal()
        client = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, preexec_fn=on_core(-1))
        while client.poll() is None and time.monotonic() - began < 600:
            if (truth := server.truth())["started"]:
                start_s = start_s or time.monotonic() - began
                samples.append((truth["tokens"], cost_of_family(client.pid)))
            time.sleep(0.5 if start_s else 0.02)
        if client.poll() != 0:
            client.kill()
            log.seek(0)
            sys.exit(f"{name} failed: {log.read().decode(errors='replace')[-400:]}")
        truth, stolen = server.truth(), stolen_share()
        figures = read(json.loads(Path(folder, result_file).read_text())) if read else [math.nan] * 4
    ttft_p50, ttft_p99, itl_p99, gaps = figures
    steady = [sample for sample in samples if 0.1 < sample[0] / truth["tokens"] < 0.9]
    (first_tokens, first), (last_tokens, last) = steady[0], steady[-1]
    return {
        CPU: (last.cpu_s - first.cpu_s) / (last_tokens - first_tokens) * 1e6,
        "first request, s": start_s,
        "memory, MB": max(cost.memory_mb for _, cost in samples),
        "tokens a second": truth["tokens_per_s"],
        "most streams open": truth["peak_open"],
        "TTFT p50 error, ms": ttft_p50 - truth["ttft_ms"]["p50"],
        "TTFT p99 error, ms": ttft_p99 - truth["ttft_ms"]["p99"],
        "ITL p99 error, ms": itl_p99 - truth["itl_ms"]["p99"],
        "gaps left out, %": 0 if gaps is None else 100 * (1 - gaps / (truth["tokens"] - truth["started"])),
        "server late p99, ms": truth["own_lateness_ms"]["p99"],  # above 10, the machine was disturbed
        "core stolen by the host, %": 100 * stolen,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools", nargs="+", choices=TOOLS)
    parser.add_argument("--streams", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    rounds = [{name: measure(name, args.streams) for name in args.tools} for _ in range(args.rounds)]
    print(f"{args.streams} streams, median of {args.rounds}".ljust(28), *(name.rjust(12) for name in args.tools))
    for figure in rounds[0][args.tools[0]]:
        medians = (statistics.median(each[name][figure] for each in rounds) for name in args.tools)
        print(figure.ljust(28), *(f"{median:12.2f}" for median in medians))
    ratios = (statistics.median(each[name][CPU] / each[args.tools[0]][CPU] for each in rounds) for name in args.tools)
    print(f"CPU over {args.tools[0]}'s".ljust(28), *(f"{ratio:12.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
