"""Recordings of vLLM 0.32 on one CPU thread. The expected figures are from its flags, metrics and step log."""

from functools import cache
from pathlib import Path

import pytest

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import Batch
from phasescope.events import ServerReading
from phasescope.sources.recording.reader import open_recording
from tests.scripted_runs import folded

with_and_without_metrics = pytest.mark.parametrize("metrics", [True, False])


@cache
def last_level(name, metrics=True, server="vllm"):
    with open_recording(Path(__file__).parent / server / f"{name}.db") as recording:
        batches = [
            Batch(each.watermark_us, [e for e in each.events if metrics or type(e) is not ServerReading], each.outputs)
            for each in recording.batches()
        ]
        return SnapshotBuilder(folded(recording.info, batches)).summary().levels[-1]


def advised(level):
    return [(each.flag, each.direction) for each in level.diagnosis.advice]


@with_and_without_metrics
@pytest.mark.parametrize(
    ("name", "start", "waits_for", "stream"),
    [
        ("long-alone", "prefill", None, "decode"),
        ("prefix-off", "prefill", None, "interference"),
        ("short-prompts", "queue", "prefill", "interference"),
        ("twelve-batch-4", "queue", "batch_limit", "interference"),
        ("twelve-chunk-64", "queue", "prefill", "interference"),
        ("small-cache", "queue", "kv_cache", "cache_pressure"),
        ("small-cache-long-prompts", "queue", "kv_cache", "interference"),
    ],
)
def test_the_causes_are_named(name, metrics, start, waits_for, stream):
    found = last_level(name, metrics).diagnosis
    assert (found.start.cause, found.start.waits_for, found.stream.cause) == (start, waits_for, stream)


@pytest.mark.parametrize(
    ("name", "batch_max", "prefill_share"),
    [("short-prompts", 16, 0.61), ("twelve-batch-4", 4, 0.46), ("twelve-chunk-64", 12, 0.91), ("prefix-on", 4, 0.46)],
)
def test_the_steps_are_those_of_the_servers_log(name, batch_max, prefill_share):
    steps = last_level(name).steps
    assert steps.batch_max == batch_max
    assert steps.prefill_share == pytest.approx(prefill_share, abs=0.03)


def test_a_steps_time_is_linear_in_its_streams_and_prompt_tokens():
    costs = last_level("twelve-batch-4").steps.costs
    assert costs.explained_share > 0.95
    assert 1000 / costs.prompt_token_ms == pytest.approx(270, rel=0.2)


def test_one_user_has_no_queue_and_gets_no_advice():
    level = last_level("long-alone")
    assert level.diagnosis.ttft_split.queue_ms == 0
    assert sum(level.diagnosis.ttft_split.parts_ms().values()) == pytest.approx(level.ttft_ms.mean, rel=1e-4)
    assert (level.diagnosis.slow, level.diagnosis.advice) == (None, [])


@with_and_without_metrics
def test_prefix_caching_is_advised_only_where_it_is_off(metrics):
    caching = ("--enable-prefix-caching", "on")
    assert advised(last_level("prefix-off", metrics))[0] == caching
    for name in ("prefix-on", "short-prompts", "support-chunk-64"):
        assert caching not in advised(last_level(name, metrics))


def test_the_batch_limit_is_raised_only_where_requests_wait_for_it():
    assert last_level("twelve-batch-4").diagnosis.advice[0].setting == "--max-num-seqs 16"
    for name in ("short-prompts", "twelve-chunk-64", "small-cache", "small-cache-long-prompts"):
        assert ("--max-num-seqs", "raise") not in advised(last_level(name))


def test_the_answer_opens_with_the_missed_limit_and_small_chunks_are_not_made_smaller():
    level = last_level("support-chunk-64")
    assert level.diagnosis.limit == "tpot"
    assert level.diagnosis.answer.startswith("94% of requests miss the TPOT limit of 200 ms: p90 is ")
    assert advised(level)[0] == ("--max-num-batched-tokens", "raise")


def test_the_rest_of_a_cache_block_is_no_miss():
    assert not any("KV cache" in each.action for each in last_level("blocks").diagnosis.advice)


def test_a_single_preemption_is_mentioned():
    assert "1 preemption" in last_level("small-cache-long-prompts").diagnosis.stream.evidence
