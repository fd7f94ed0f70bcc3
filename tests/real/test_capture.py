"""The official clients are captured, and the trace is played on a fresh server. Both are judged by the server's log."""

import os
import signal
import subprocess

import pytest

from tests.real import agent
from tests.real.servers import loaded_llama

CLIENTS = os.environ.get("PHASESCOPE_CLIENTS_PYTHON")


def cached_share(served):
    return sum(each.cached_tokens for each in served) / sum(each.input_tokens for each in served)


@pytest.mark.skipif(not CLIENTS, reason="PHASESCOPE_CLIENTS_PYTHON must name a Python with openai and anthropic")
@pytest.mark.parametrize("api", agent.APIS)
def test_a_capture_plays_as_the_original_did(api, phasescope, tmp_path):
    with loaded_llama(tmp_path) as server:
        capture = phasescope.start(f"capture {server.url} --listen 0 --trace day.jsonl")
        url = capture.process.stderr.readline().split()[4].removesuffix("/v1.")
        subprocess.run([CLIENTS, "-P", agent.__file__, url, api], check=True)
        capture.process.send_signal(signal.SIGINT)
        assert capture.finish(130)["requests.ok"] == 8
        original = server.served()
    assert not any(b"zebrafish" in file.read_bytes() for file in tmp_path.rglob("*.[dj]*"))
    with loaded_llama(tmp_path) as server:
        phasescope(f"""run {server.url} --trace day.jsonl -c 1 --extra-body '{{"temperature": 0}}'""")
        played = server.served()[-len(original) :]
    original, played = (
        sorted(each, key=lambda one: (one.output_tokens, one.input_tokens)) for each in (original, played)
    )
    worst = max(abs(again.input_tokens / first.input_tokens - 1) for first, again in zip(original, played, strict=True))
    print(f"\n{api}: prompts within {worst:.1%}, cached {cached_share(original):.1%}, then {cached_share(played):.1%}")
    assert [each.output_tokens for each in played] == [each.output_tokens for each in original]
    assert worst < 0.05
    assert cached_share(played) == pytest.approx(cached_share(original), abs=0.05)
