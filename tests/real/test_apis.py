import pytest

from tests.real.runs import run_one_user
from tests.real.servers import Ollama, loaded_llama

INPUT_TOKENS = 200
OUTPUT_TOKENS = 30  # Ollama breaks off an answer that repeats a token more often than this
SERVERS = {"llama.cpp": loaded_llama, "ollama": Ollama}
SHARED_APIS = ("chat", "completions", "responses", "anthropic")


@pytest.mark.parametrize(("name", "api"), [*((name, api) for name in SERVERS for api in SHARED_APIS), ("ollama",) * 2])
def test_figures_agree_with_the_log_of_the_server(phasescope, tmp_path, name, api):
    with SERVERS[name](tmp_path) as server:
        outcome, pairs = run_one_user(
            phasescope, server, 4, f"--api {api} --input-tokens {INPUT_TOKENS} --output-tokens {OUTPUT_TOKENS}"
        )
    assert f"on {name}, with a context of 1,024" in outcome.err
    assert outcome["tokens.counted_by"] == "usage"
    for count in ("input", "output"):
        theirs = [getattr(served, f"{count}_tokens") for _, served in pairs]
        assert [int(row[f"{count}_tokens"]) for row, _ in pairs] == theirs
        assert outcome[f"tokens.{count}"] == sum(theirs)

    length_error = max(abs(served.input_tokens / INPUT_TOKENS - 1) for _, served in pairs)
    tpots_ms = [(float(row["tpot_ms"]), served.tpot_ms) for row, served in pairs if row["tpot_ms"]]
    tpot_error = max(abs(ours / theirs - 1) for ours, theirs in tpots_ms)
    ours_ms, theirs_ms = (sum(column) / len(column) for column in zip(*tpots_ms, strict=True))
    print(
        f"\n{name} {api}: {outcome['tokens.input']} tokens in, {outcome['tokens.output']} out; prompts within "
        f"{length_error:.1%}; TPOT {ours_ms:.2f} ms against {theirs_ms:.2f}, each within {tpot_error:.1%}"
    )
    assert length_error <= 0.05
    assert tpot_error <= 0.05
