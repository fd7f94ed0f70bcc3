"""Recordings of SGLang 0.5.23 on one CPU thread. The expected causes are from its flags and step log."""

from tests.verdicts.test_real_vllm import advised, last_level, with_and_without_metrics


@with_and_without_metrics
def test_room_kept_for_answers_fills_a_cache_that_looks_half_empty(metrics):
    level = last_level("small-cache-long-answers", metrics, "sglang")
    assert level.diagnosis.start.waits_for == "kv_cache"
    assert level.diagnosis.ceiling in (5, 6)
    assert level.diagnosis.advice[0].flag == "--mem-fraction-static"
    assert level.diagnosis.advice[0].value <= 0.9
    assert ("--max-running-requests", "raise") not in advised(level)


@with_and_without_metrics
def test_a_reported_limit_that_is_reached_is_the_cause(metrics):
    found = last_level("batch-4", metrics, "sglang").diagnosis
    assert (found.start.waits_for, found.advice[0].setting) == ("batch_limit", "--max-running-requests 16")


def test_chunks_that_run_back_to_back_are_mixed_and_not_made_smaller():
    level = last_level("chunk-64", server="sglang")
    assert level.diagnosis.stream.cause == "interference"
    assert advised(level)[0] == ("--enable-mixed-chunk", "on")
    assert ("--chunked-prefill-size", "lower") not in advised(level)
