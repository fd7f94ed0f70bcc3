import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.client.metrics.page import MetricsPage, read_page, summed
from phasescope.client.metrics.prometheus import MAX_LINES, MAX_PAGE_BYTES, UnreadablePage
from phasescope.events import ServerReading
from phasescope.servers.config import SchedulerConfig


def read(*lines):
    return read_page("\n".join(lines).encode())


def test_vllm_engines_are_summed_and_old_names_are_not_added_to_new_ones():
    page = read(
        "# TYPE vllm:num_requests_running gauge",
        'vllm:num_requests_running{engine="0",model_name="a } b"} 3.0',
        'vllm:num_requests_running{engine="1",model_name="a } b"} 4.0 1700000000000',
        'vllm:num_requests_waiting_by_reason{engine="0"} 9',
        'vllm:kv_cache_usage_perc{engine="0"} 0.25',
        'vllm:kv_cache_usage_perc{engine="1"} 0.5',
        "vllm:prefix_cache_hits_total 10",
        "vllm:gpu_prefix_cache_hits_total 10",
        "vllm:gpu_prefix_cache_queries_total 1e2",
        'vllm:request_queue_time_seconds_bucket{le="+Inf"} 70',
        "vllm:request_queue_time_seconds_sum 1.5",
    )
    assert page.reading == ServerReading(0, 7, kv_usage=0.5, cache_hits=10, cache_queries=100, queue_s=1.5, replicas=2)
    assert {name: each.reading.running for name, each in page.replicas.items()} == {"engine 0": 3, "engine 1": 4}


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
def test_sglang_ranks_and_priorities_are_counted_once(prefix):
    lines = [
        f'num_running_reqs{{dp_rank="{dp}",tp_rank="{2 * dp + tp}",priority="{priority}"}} {count}'
        for dp in (0, 1)
        for tp in (0, 1)
        for priority, count in (("", 5), ("1", 2), ("2", 3))
    ]
    lines += [
        'num_queue_reqs{tp_rank="0",pp_rank="0"} 2',
        'num_queue_reqs{tp_rank="0",pp_rank="1"} 2',
        'cached_tokens_total{cache_source="device",priority="1"} 30',
        'cached_tokens_total{cache_source="host",priority="2"} 12',
        'per_stage_req_latency_seconds_sum{stage="prefill_forward"} 4',
        'per_stage_req_latency_seconds_sum{stage="request_process"} 9',
    ]
    page = read(*(prefix + line for line in lines))
    assert page.reading == ServerReading(0, 10, 2, preemptions=0, cache_hits=42, prefill_s=4, replicas=2)
    assert (page.server, page.unwritten) == ("sglang", {"preemptions"})


@pytest.mark.parametrize(
    ("text", "server", "figures"),
    [
        (
            "llamacpp:requests_deferred 2\nllamacpp:prompt_tokens_total 70\nllamacpp:prompt_tokens_cached_total 30",
            "llama.cpp",
            {"waiting": 2, "cache_hits": 30, "cache_queries": 100},
        ),
        ("\ufeffllamacpp:requests_processing 1\r\nllamacpp:prompt_tokens_total 70\r\n", "llama.cpp", {"running": 1}),
        (
            'tgi_queue_size 3\ntgi_batch_inference_duration_sum{method="prefill"} 2\n'
            'tgi_batch_inference_duration_sum{method="decode"} 50',
            "tgi",
            {"waiting": 3, "prefill_s": 2},
        ),
        (
            "trtllm_num_requests_waiting 0\n"
            "trtllm_kv_cache_reused_blocks_total 1\ntrtllm_kv_cache_missed_blocks_total 3",
            "tensorrt-llm",
            {"cache_hits": 1, "cache_queries": 4},
        ),
    ],
)
def test_other_servers(text, server, figures):
    assert read(text) == MetricsPage(server, ServerReading(0, **figures))


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-Inf", "-1", "x", "", "1e300", "9" * 400, "9" * 5000, "2e7"])
def test_one_bad_engine_leaves_out_the_figure_and_no_other(value):
    page = read(
        'vllm:num_requests_running{engine="0"} 3',
        f'vllm:num_requests_running{{engine="1"}} {value}',
        "vllm:kv_cache_usage_perc 42",
        "vllm:num_requests_waiting 1",
    )
    assert (page.reading.running, page.reading.kv_usage, page.reading.waiting) == (None, None, 1)


def test_pages_of_no_use_are_refused():
    many = b"".join(b'tgi_queue_size{n="%d"} 1\n' % n for n in range(MAX_LINES + 1))
    huge = b"tgi_queue_size 1\n" + b"#" * MAX_PAGE_BYTES
    for body in (b"", b"\xff<html>", b"go_goroutines 4", b"tgi_queue_size NaN", many, huge):
        with pytest.raises(UnreadablePage):
            read_page(body)


def test_a_figure_that_one_replica_lacks_is_not_summed():
    pages = [read("tgi_queue_size 1", "tgi_batch_current_size 2"), read("vllm:num_requests_waiting 2")]
    assert summed(pages) == MetricsPage(None, ServerReading(0, waiting=3, replicas=2))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*'{}",= \\\t#-.e19a\x00é\r', "NaN", 'a="b"', "\ntgi_queue_size"]), max_size=12))
def test_garbage_gives_a_believable_figure_or_none(pieces):
    try:
        waiting = read("tgi_queue_size" + "".join(pieces)).reading.waiting
    except UnreadablePage:
        return
    assert math.isfinite(waiting) and waiting >= 0


def test_vllm_cache_hits_include_those_of_a_kv_connector():
    old = ["vllm:prefix_cache_hits_total 0", "vllm:prefix_cache_queries_total 120", "vllm:prompt_tokens_total 100"]
    assert read(*old).reading == ServerReading(0, cache_hits=0, cache_queries=120)
    new = read(*old, "vllm:prompt_tokens_cached_total 60")
    assert new.reading == ServerReading(0, cache_hits=60, cache_queries=100)


def test_vllm_settings_are_those_of_one_engine():
    labels = 'block_size="16",enable_prefix_caching="False",gpu_memory_utilization="0.9",kv_cache_memory_bytes="None"'
    page = read(
        f'vllm:cache_config_info{{engine="0",num_gpu_blocks="101",{labels}}} 1',
        f'vllm:cache_config_info{{engine="1",num_gpu_blocks="100",{labels}}} 1',
        "vllm:spec_decode_num_draft_tokens_total 0",
    )
    assert page.config == SchedulerConfig(
        cache_tokens=1600, block_tokens=16, prefix_cache=False, memory_share=0.9, speculative=True, replicas=2
    )
    assert summed([page, page]).config.replicas == 4


def test_settings_that_make_no_sense_are_left_out():
    page = read(f'vllm:cache_config_info{{block_size="-1",gpu_memory_utilization="nan",num_gpu_blocks="{9**99}"}} 1')
    assert page.config == SchedulerConfig(speculative=False, replicas=1)


def test_a_router_s_page_gives_each_worker_and_its_role():
    page = read(
        'sglang_num_queue_reqs{worker_addr="http://a:1",engine_type="prefill"} 5',
        'sglang_num_queue_reqs{worker_addr="http://b:1",engine_type="decode"} 0',
        'sglang_num_decode_prealloc_queue_reqs{worker_addr="http://a:1",engine_type="prefill"} 0',
        'sglang_num_decode_prealloc_queue_reqs{worker_addr="http://b:1",engine_type="decode"} 2',
    )
    found = {name: (each.reading.role, each.reading.waiting) for name, each in page.replicas.items()}
    assert found == {"http://a:1": ("prefill", 5), "http://b:1": ("decode", 2)}
    assert (page.reading.role, page.reading.waiting, page.reading.replicas) == ("", 7, 2)


def test_acceptance_is_the_mean_of_the_ranks_that_draft():
    lines = [f'sglang:spec_accept_length{{dp_rank="{rank}"}} {length}' for rank, length in enumerate([2, 0, 3])]
    assert read(*lines).reading.acceptance_length == 2.5
    assert read(lines[1], "sglang:num_running_reqs 1").reading.acceptance_length is None
