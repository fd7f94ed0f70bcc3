"""What holds for the file of every engine."""

import pytest

from phasescope.events import ServerReading
from phasescope.servers.config import Change, SchedulerConfig, checked_config
from phasescope.servers.engines import ENGINES, engine_named


@pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)
def test_an_engine_names_only_settings_and_figures_that_exist(engine):
    assert engine_named(engine.name) is engine
    assert engine.flags.keys() <= set(SchedulerConfig.__struct_fields__)
    assert engine.metrics is None or engine.metrics.figures.keys() <= set(ServerReading.__struct_fields__)
    assert engine.accepts(engine.defaults)


@pytest.mark.parametrize("values", [{"batch": 1}, {"batch_limit": 0}, {"batch_limit": None}, {"prefix_cache": 3}])
def test_a_wrong_setting_is_named(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        checked_config(values)


@pytest.mark.parametrize(
    ("known", "streams", "step_tokens", "limits"),
    [
        ({}, 10, 0, (256, 2048)),
        ({}, 300, 0, (1024, 8192)),
        ({}, 10, 9000, (1024, 16384)),
        ({}, 2000, 0, (None, 2048)),
        ({"batch_limit": 4}, 4, 0, (4, 2048)),
    ],
)
def test_an_unknown_limit_is_the_smallest_default_that_allows_what_was_seen(known, streams, step_tokens, limits):
    config = engine_named("vllm").assumed(SchedulerConfig(**known), streams, step_tokens)
    assert (config.batch_limit, config.chunk_tokens) == limits


@pytest.mark.parametrize(
    ("engine", "present", "setting", "wanted", "nearest"),
    [
        ("vllm", {"batch_limit": 256}, "chunk_tokens", 64, 256),
        ("vllm", {"chunk_tokens": 64}, "batch_limit", 128, 64),
        ("sglang", {"memory_share": 0.716}, "memory_share", 1, 0.81),
        ("sglang", {"memory_share": 0.89}, "memory_share", 1, 0.9),
        ("sglang", {"memory_share": 0.84, "chunk_tokens": 16384}, "memory_share", 1, 0.85),
        ("sglang", {"memory_share": 0.8}, "chunk_tokens", 32768, 16384),
        ("sglang", {"memory_share": 0.9, "chunk_tokens": 8192}, "chunk_tokens", 32768, 8192),
        ("llama.cpp", {}, "batch_limit", 512, 256),
    ],
)
def test_a_value_that_would_not_work_is_cut_to_one_that_does(engine, present, setting, wanted, nearest):
    engine, config = engine_named(engine), SchedulerConfig(**present)
    assert engine.flags[setting].nearest(wanted, config) == nearest
    assert engine.accepts(config, Change(setting, nearest)) and not engine.accepts(config, Change(setting, wanted))


@pytest.mark.parametrize("ranks", [{"dp_size": 1, "attn_dp_size": 4}, {"dp_size": 4, "enable_dp_attention": True}])
def test_sglang_divides_its_batch_among_attention_ranks(ranks):
    engine = engine_named("sglang")
    config = engine.settings_page.read({"max_running_requests": 64, **ranks}, "m").config
    assert (config.replicas, config.batch_limit) == (4, 16)
    assert engine.flags["batch_limit"].typed(32, config) == 128


@pytest.mark.parametrize(("given", "cap"), [(1000, 1000), (5000, None), (None, None)])
def test_sglang_s_cap_counts_only_where_it_binds(given, cap):
    page = {"max_total_tokens": given, "max_total_num_tokens": 1000}
    assert engine_named("sglang").settings_page.read(page, "m").config.cache_cap == cap


@pytest.mark.parametrize(("blocks_a_request", "tokens"), [(256, 40_900), (256 + 5 * 65, None), (256 + 3, None)])
def test_vllm_s_cache_size_is_believed_only_of_a_plain_model(blocks_a_request, tokens):
    """Ten requests of 4,090 tokens fit. Sliding windows or Mamba states take more blocks than the tokens fill."""
    labels = {
        "block_size": "16",
        "num_gpu_blocks": str(10 * blocks_a_request),
        "kv_cache_max_concurrency": "10.0",
        "kv_cache_size_tokens": "40900",
    }
    config = engine_named("vllm").metrics.read_config({"vllm:cache_config_info": [labels]})
    assert config.cache_tokens == tokens
