"""Several results as the levels of one run, and what their ceilings show together."""

import json
from pathlib import Path

import pytest

from phasescope.errors import InputError
from phasescope.sources.results import read_results

RECORDINGS = Path(__file__).parent
ANSWER = 30
STEP_S = 0.02


def result(folder, prompt, ceiling, users=100, model="m"):
    """As `vllm bench serve` saves it: the server runs `ceiling` requests at a time, in waves."""
    count = 4 * users
    wave_s = (ANSWER + 1) * STEP_S
    firsts = [STEP_S + wave_s * (number // ceiling) for number in range(count)]
    starts = [0] * users + [first + (ANSWER - 1) * STEP_S + 0.001 for first in firsts[:-users]]
    path = folder / f"{model}-{prompt}.json"
    fields = {
        "backend": "vllm",
        "model_id": model,
        "max_concurrency": users,
        "duration": firsts[-1] + wave_s,
        "completed": count,
        "total_input_tokens": count * prompt,
        "total_output_tokens": count * ANSWER,
        "request_throughput": count / (firsts[-1] + wave_s),
        "input_lens": [prompt] * count,
        "output_lens": [ANSWER] * count,
        "start_times": [1000 + start for start in starts],
        "ttfts": [first - start for first, start in zip(firsts, starts, strict=True)],
        "itls": [[STEP_S] * (ANSWER - 1)] * count,
        "errors": [""] * count,
    }
    path.write_text(json.dumps(fields))
    return path


def levels(first, *more):
    return read_results(first, followed_by=more).summary.levels


def test_one_length_without_metrics_cannot_tell_and_says_what_to_run(tmp_path):
    found = levels(result(tmp_path, 1000, 38))[0].diagnosis
    assert (found.start.cause, found.start.waits_for, found.ceiling) == ("queue", None, 38)
    assert "cannot tell" in found.answer
    assert "prompts four times as long" in found.advice[0].action
    assert [each.value for each in found.advice if each.flag == "--max-num-seqs"] == [None]


@pytest.mark.parametrize(
    ("short", "long", "causes"),
    [
        (48, 6, ["kv_cache", "kv_cache"]),  # a plain model
        (43, 29, ["kv_cache", "kv_cache"]),  # a hybrid
        (32, 32, ["batch_limit", "batch_limit"]),
        (32, 19, [None, "kv_cache"]),  # the short prompts may have met a batch limit first
    ],
)
def test_two_lengths_tell_the_limits_apart(tmp_path, short, long, causes):
    found = levels(result(tmp_path, 500, short), result(tmp_path, 4000, long))
    assert [level.diagnosis.start.waits_for for level in found] == causes


def test_recordings_keep_their_own_figures_slos_and_rows():
    paths = [RECORDINGS / "vllm" / f"{name}.db" for name in ("twelve-batch-4", "support-chunk-64", "prefix-on")]
    joined = read_results(paths[0], followed_by=paths[1:], with_rows=True)
    alone = [read_results(path, with_rows=True) for path in paths]
    expected = [level for each in alone for level in each.summary.levels]
    for level, own in zip(joined.summary.levels, expected, strict=True):
        assert (level.ttft_ms, level.tpot_ms, level.requests) == (own.ttft_ms, own.tpot_ms, own.requests)
        assert level.diagnosis.limit == own.diagnosis.limit
        assert level.preemptions == own.preemptions
    assert len(list(joined.rows)) == sum(len(list(each.rows)) for each in alone)


def test_results_that_are_not_one_run_are_refused(tmp_path):
    one = result(tmp_path, 500, 32)
    vllm, sglang = RECORDINGS / "vllm" / "ladder.db", RECORDINGS / "sglang" / "batch-4.db"
    for paths, reason in [
        ((one, result(tmp_path, 500, 32, model="other")), "differ in model"),
        ((vllm, sglang), "different servers"),
        ((vllm, one), "not from one tool"),
        ((one, one), "named twice"),
    ]:
        with pytest.raises(InputError, match=reason):
            levels(*paths)
