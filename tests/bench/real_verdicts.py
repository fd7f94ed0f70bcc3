"""How often the verdicts are right on real vLLM, SGLang and llama.cpp, and whether their first advice helps.

python -m tests.bench.real_verdicts record FOLDER [--only TEXT] [--wrap COMMAND]
python -m tests.bench.real_verdicts follow FOLDER [--only TEXT] [--wrap COMMAND]
python -m tests.bench.real_verdicts score FOLDER

PHASESCOPE_VLLM_COMMAND, PHASESCOPE_SGLANG_COMMAND and PHASESCOPE_LLAMA_COMMAND start the servers, with
SmolLM2-135M-Instruct on one CPU thread. The loads are sized for that. Runs already in FOLDER are not made again.

The true start is the largest of the idle server's floor, the computed prompt tokens at the cost that the server logs,
and the rest, which is a queue. A queue is right only if what it waits for is right too. The true stream is `buffering`
if the gateway buffers, and `decode` if the batch is one or prefill and preemption take under 3% of the time. It is
`cache_pressure` if preemption costs over half as much as prefill, and otherwise `interference`.

A cause whose removal would not meet the SLO is not the true one. So the start is no queue if the floor and the prefill
alone exceed the TTFT limit. The stream is `decode` if the mean TPOT, less the shares of prefill and preemption, exceeds
a limit on TPOT, ITL or stalls.

First advice that is no setting with a value, such as more hardware, cannot be followed here and is listed as such.
"""

import argparse
import itertools
import json
import math
import shlex
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from phasescope.sources.results import read_results
from tests.bench.real_servers import FlaggedLlama, FlaggedSglang, FlaggedVllm, gateway, watching

SERVERS = {"vllm": FlaggedVllm, "sglang": FlaggedSglang, "llama": FlaggedLlama}
BATCH_FLAGS = ("--max-num-seqs", "--max-running-requests", "--parallel")
NO_LIMIT = {"prefill", "step"}  # the servers' own figures do not tell these apart


@dataclass(frozen=True)
class Setup:
    name: str
    flags: str  # the server's
    users: int
    prompts: str
    answers: str
    seconds: int
    more: str = ""  # phasescope's flags
    path: str = ""  # what a gateway in front does: "hides", "delays" or "buffers"
    follow: bool = False

    @property
    def server(self):
        return self.name.partition("-")[0]

    @property
    def batch_limit(self):
        words = self.flags.split()
        limits = [int(value) for flag, value in itertools.pairwise(words) if flag in BATCH_FLAGS]
        return limits[-1] if limits else None


_SMALL_CACHE = "--max-model-len 1024 --kv-cache-memory-bytes 70778880"  # 1,536 tokens
_TWO, _FOUR, _EIGHT = (f"--parallel {slots} --ctx-size 16384" for slots in (2, 4, 8))
_THREE_RUNNING = "--max-running-requests 3"
_FEW_TOKENS = "--max-total-tokens 1000"
_UNSHARED_CHUNKS = "--chunked-prefill-size 64 --disable-radix-cache"
SETUPS = [
    Setup("llama-alone-short", _FOUR, 1, "36..44", "20..40", 12),
    Setup("llama-alone-long", _FOUR, 1, "450..650", "14..24", 20, path="hides"),
    Setup("llama-queue", _FOUR, 10, "50..110", "10..24", 30, follow=True),
    Setup("llama-mixed", _FOUR, 3, "100..500", "15..45", 30, "--slo stall=800ms", follow=True),
    Setup("llama-gateway", _FOUR, 2, "50..90", "10..30", 20, path="delays", follow=True),
    Setup("llama-buffer", _FOUR, 2, "40..60", "40..60", 20, path="buffers"),
    Setup("llama-cap", _FOUR, 1, "50..90", "10..20", 20, "--rate 2.5", "hides"),
    Setup("llama-prefix", _FOUR, 3, "520..620", "10..30", 25, "--prefix-tokens 400", "hides"),
    Setup("llama-two-slots", _TWO, 6, "60..200", "10..30", 30, path="hides", follow=True),
    Setup("llama-one-slot", "--parallel 1 --ctx-size 16384", 3, "60..120", "10..30", 20, follow=True),
    Setup("llama-prefill-bound", _EIGHT, 8, "150..300", "3..9", 30),
    Setup("llama-long-answers", _EIGHT, 6, "36..40", "60..110", 28, "--ramp 0 --slo tpot=100ms", "hides"),
    Setup(
        "llama-no-cache", _FOUR + " --no-cache-prompt", 2, "360..420", "8..20", 25, "--prefix-tokens 320", follow=True
    ),
    Setup("llama-chunks", _EIGHT + " --batch-size 64", 6, "150..350", "6..16", 30, path="hides"),
    Setup("vllm-alone-short", "", 1, "36..44", "15..25", 12, path="hides"),
    Setup("vllm-alone-long", "", 1, "400..700", "12..20", 22),
    Setup("vllm-long-answers", "", 8, "36..40", "200..260", 18, "--ramp 0"),
    Setup("vllm-mixed", "", 6, "100..500", "15..45", 35, "--slo stall=900ms", "hides"),
    Setup("vllm-prefill-bound", "", 20, "80..160", "6..18", 35, path="hides"),
    Setup("vllm-prefix", "", 3, "480..560", "10..30", 25, "--prefix-tokens 384", "hides"),
    Setup("vllm-gateway", "", 2, "40..70", "10..30", 20, path="delays"),
    Setup("vllm-buffer", "", 2, "36..44", "40..60", 20, path="buffers"),
    Setup("vllm-cap", "", 2, "50..90", "10..20", 20, "--rate 2.5"),
    Setup("vllm-batch-limit", "--max-num-seqs 3", 9, "40..90", "10..30", 35, follow=True),
    Setup("vllm-batch-limit-hidden", "--max-num-seqs 3", 5, "60..260", "10..40", 35, path="hides"),
    Setup("vllm-batch-limit-unreached", "--max-num-seqs 3", 3, "200..400", "10..30", 25, path="hides"),
    Setup("vllm-preempts", _SMALL_CACHE, 10, "105..120", "30..70", 45, follow=True),
    Setup("vllm-preempts-hidden", _SMALL_CACHE, 9, "100..120", "35..80", 45, path="hides"),
    Setup("vllm-cache-queue", _SMALL_CACHE, 7, "150..450", "8..20", 35),
    Setup(
        "vllm-no-cache", "--no-enable-prefix-caching", 2, "430..480", "8..20", 30, "--prefix-tokens 384", follow=True
    ),
    Setup("vllm-chunks", "--max-num-batched-tokens 48 --max-num-seqs 32", 10, "100..300", "8..24", 35),
    Setup(
        "vllm-chunks-hidden", "--max-num-batched-tokens 48 --max-num-seqs 32", 3, "200..400", "20..40", 30, path="hides"
    ),
    Setup("sglang-alone-short", "", 1, "36..44", "15..25", 20, path="hides"),
    Setup("sglang-alone-long", "", 1, "400..700", "12..20", 22),
    Setup("sglang-mixed", "", 4, "100..400", "10..30", 30, "--slo stall=900ms", "hides"),
    Setup("sglang-slow-decode", "", 6, "36..60", "15..40", 28, "--slo tpot=70ms"),
    Setup("sglang-gateway", "", 2, "40..70", "10..30", 20, path="delays"),
    Setup("sglang-batch-limit", _THREE_RUNNING, 7, "40..90", "8..24", 30, follow=True),
    Setup("sglang-batch-limit-hidden", _THREE_RUNNING, 6, "60..200", "8..24", 30, path="hides"),
    Setup("sglang-batch-limit-unreached", _THREE_RUNNING, 2, "200..400", "10..30", 25),
    Setup("sglang-cache-queue", _FEW_TOKENS, 8, "150..220", "20..50", 30, follow=True),
    Setup("sglang-cache-queue-hidden", _FEW_TOKENS, 7, "130..400", "10..30", 30, path="hides"),
    Setup("sglang-chunks", _UNSHARED_CHUNKS, 3, "200..400", "15..40", 30, "--slo stall=800ms", follow=True),
    Setup("sglang-no-cache", _UNSHARED_CHUNKS, 2, "430..480", "8..20", 30, "--prefix-tokens 384", follow=True),
]


def record(setups, folder, wrap):
    setups = [setup for setup in setups if not (folder / f"{setup.name}.json").exists()]
    for (kind, flags), group in itertools.groupby(setups, lambda setup: (setup.server, setup.flags)):
        with SERVERS[kind](folder, flags) as server:
            for setup in group:
                _record_one(server, setup, folder, wrap)


def _record_one(server, setup, folder, wrap):
    path = folder / f"{setup.name}.db"
    path.unlink(missing_ok=True)
    load = f"--concurrency {setup.users} --input-tokens {setup.prompts} --output-tokens {setup.answers} {setup.more}"
    with watching(server) as account, gateway(server.url, **{setup.path or "hides": bool(setup.path)}) as proxy:
        url = proxy if setup.path else server.url
        command = [*shlex.split(wrap), sys.executable, "-m", "phasescope", "run", url, "--headless", *load.split()]
        subprocess.run([*command, "--seed=7", f"--duration={setup.seconds}s", f"--record={path}"], capture_output=True)
        ended_s = time.monotonic()
        level = level_of(path)
        told = account(ended_s - level.duration_s + level.settle_s, ended_s)
    (folder / f"{setup.name}.json").write_text(json.dumps(told))
    print("recorded", setup.name, flush=True)


def level_of(path):
    return read_results(path).summary.levels[0]


def followed(setup, folder):
    """The same load, after the first advice has been taken. None if it cannot be."""
    advice = next(iter(level_of(folder / f"{setup.name}.db").diagnosis.advice), None)
    after = replace(setup, name=f"{setup.name}-followed")
    if advice and "gateway" in advice.action:
        return replace(after, path="")
    if not (advice and advice.flag) or (advice.value is None and advice.direction in ("raise", "lower")):
        print(f"{setup.name}: cannot follow {advice and advice.setting}")
        return None
    if advice.direction == "off":
        return replace(after, flags=setup.flags.replace(advice.flag, ""))
    flags = setup.flags.replace(f"--no-{advice.flag.removeprefix('--')}", "")
    return replace(after, flags=f"{flags} {advice.setting}")


def true_causes(setup, results, told):
    """Of the start, what a queue is for, and of the stream. Of the recording, only plain timings are used."""
    level = results.summary.levels[0]
    idle = results.snapshot.info.idle
    prefill_ms = told["token_ms"] * max(0, told["computed_tokens"] - idle.floor_tokens)
    waits = [each for each in (level.scheduled_ttft_ms, level.unanswered_ms) if each]
    wait_ms = sum(each.mean * each.count for each in waits) / sum(each.count for each in waits)
    alone = setup.users == 1 and not level.rate
    queue_ms = 0 if alone else wait_ms - idle.floor_ms - prefill_ms
    parts_ms = {"overhead": idle.floor_ms, "prefill": prefill_ms, "queue": queue_ms}
    limits_ms = level.slo.limits_ms if level.slo else {}
    if idle.floor_ms + prefill_ms > limits_ms.get("ttft", math.inf):
        del parts_ms["queue"]
    stream = _true_stream_cause(setup, told)
    decode_ms = level.tpot_ms and level.tpot_ms.mean * (1 - told["prefill_share"] - told.get("preempted_share", 0))
    tightest_ms = min(limits_ms.get(name, math.inf) for name in ("tpot", "itl", "stall"))
    if stream != "buffering" and (decode_ms or 0) > tightest_ms:
        stream = "decode"
    if level.rate:
        waits_for = {"cap"}
    elif setup.users > (setup.batch_limit or setup.users):
        waits_for = {"batch_limit"}
    elif told.get("cache_full") and told["queue_ms"] > queue_ms / 2:
        waits_for = {"kv_cache"}
    else:
        waits_for = NO_LIMIT
    return max(parts_ms, key=parts_ms.get), waits_for, stream


def _true_stream_cause(setup, told):
    if setup.path == "buffers":
        return "buffering"
    if min(setup.users, setup.batch_limit or setup.users) == 1:
        return "decode"
    prefill = told["prefill_share"] if told["prefill_share"] >= 0.25 else told["stall_share"]
    preempted = told.get("preempted_share", 0)
    if prefill + preempted < 0.03:
        return "decode"
    return "cache_pressure" if preempted > prefill / 2 else "interference"


def _outcome(verdict, truth, waits_for=None):
    if verdict.cause == "unclear" or (verdict.cause == truth == "queue" and verdict.waits_for is None):
        return "unclear"
    if verdict.cause != truth or (truth == "queue" and verdict.waits_for not in waits_for):
        return "wrong"
    return "right"


def score(setups, folder):
    outcomes = Counter()
    for setup in setups:
        results = read_results(folder / f"{setup.name}.db")
        told = json.loads((folder / f"{setup.name}.json").read_text())
        level = results.summary.levels[0]
        start, waits_for, stream = true_causes(setup, results, told)
        found = level.diagnosis
        both = _outcome(found.start, start, waits_for), _outcome(found.stream, stream)
        for group in ("all", setup.server, "without metrics" if level.server is None else "with metrics"):
            outcomes.update((group, outcome) for outcome in both)
        named = f"{found.start.cause}/{found.start.waits_for} {found.stream.cause}"
        print(f"{setup.name}: {both}; true {start}/{'|'.join(sorted(waits_for))} {stream}; named {named}")
        if level.steps and "batch_max" in told:
            print(f"  largest batch {level.steps.batch_max} for {told['batch_max']:.0f}", end="")
            print(f", time in steps with prompts {level.steps.prefill_share:.2f} for {told['prompt_step_share']:.2f}")
    for group in dict.fromkeys(group for group, _ in outcomes):
        print(group, {outcome: outcomes[group, outcome] for outcome in ("right", "wrong", "unclear")})
    for setup in setups:
        if (folder / f"{setup.name}-followed.json").exists():
            _score_advice(setup, folder)


def _score_advice(setup, folder):
    before, after = (folder / f"{setup.name}{ending}.db" for ending in ("", "-followed"))
    advice = level_of(before).diagnosis.advice[0]
    command = [sys.executable, "-m", "phasescope", "compare", before, after, "--json", "-"]
    old, new = json.loads(subprocess.run(command, capture_output=True).stdout)["levels"][0]["runs"]
    change = f"{old['figures'][advice.improves]} to {new['figures'][advice.improves]}"
    print(f"{setup.name}, {advice.setting}: {advice.improves} {change}, {new['differences'].get(advice.improves)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["record", "follow", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="the set-ups whose names have this text")
    parser.add_argument("--wrap", default="", help="a command to run phasescope under, such as taskset")
    options = parser.parse_args()
    folder = options.folder.absolute()
    folder.mkdir(exist_ok=True)
    setups = [setup for setup in SETUPS if options.only in setup.name]
    recorded = [setup for setup in setups if (folder / f"{setup.name}.json").exists()]
    if options.step == "record":
        record(setups, folder, options.wrap)
    elif options.step == "follow":
        record(filter(None, [followed(setup, folder) for setup in recorded if setup.follow]), folder, options.wrap)
    else:
        score(recorded, folder)


if __name__ == "__main__":
    main()
