import asyncio

import pytest

from phasescope.client.http.single_request import TimedReply, with_client
from phasescope.client.metrics.addresses import pages_of
from phasescope.errors import InputError, ServerError
from phasescope.events import Usage
from phasescope.preflight.checks import preflight
from phasescope.preflight.idle import calibration_from
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.servers.config import SchedulerConfig
from phasescope.session.plan import make_plan
from phasescope.session.routes import find_routes
from phasescope.session.spec import RunSpec
from tests.fake_server import DONE, FakeServer, event, token


def plan_for(server, input_tokens=300, steps=None, output_tokens=64, **target):
    profile = Profile(
        target=Target(server.url, **target),
        classes=(RequestClass(input_tokens=input_tokens, output_tokens=output_tokens),),
        stages=(Stage(Setting(1)),),
    )
    progress = [].append if steps is None else steps.append
    return make_plan(RunSpec(profile, metrics_urls=()), progress)


def test_it_finds_the_model_the_context_the_lengths_and_the_idle_pace():
    with FakeServer(tokens_per_word=1.5, ttft_s=0.03) as server:
        plan = plan_for(server)
    calibration = plan.setup.calibration
    assert (plan.info.profile.target.model, plan.info.context_tokens) == ("fake", 4096)
    assert plan.setup.dialect.ignore_eos
    assert (calibration.tokens_per_word, calibration.overhead_tokens) == (
        pytest.approx(1.5, 0.01),
        pytest.approx(7, abs=1),
    )
    assert plan.info.idle.floor_ms >= 29
    assert max(len(request.words) for request in server.requests) * 1.5 < 4096


@pytest.mark.parametrize("names_the_field", [True, False])
def test_a_strict_server_gets_only_what_it_takes(names_the_field):
    def strict(request):
        unknown = [name for name in ("max_tokens", "ignore_eos") if name in request.body]
        return unknown and request.refuse(400, f"unknown field {unknown[0]}" if names_the_field else "bad request")

    with FakeServer(strict) as server:
        plan = plan_for(server)
    assert set(server.requests[-1].body) == {"model", "messages", "stream", "stream_options", "max_completion_tokens"}
    assert "ignore_eos" in plan.info.notes[-1]


def test_a_server_with_no_usage_is_said_to_be_estimated():
    with FakeServer(
        lambda request: "stream_options" in request.body and request.refuse(422, "stream_options")
    ) as server:
        assert "estimates" in plan_for(server).info.notes[-1]


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        (
            {
                "/v1/models": {"data": [{"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx_train": 8192}}]},
                "/props": {"default_generation_settings": {"n_ctx": 2048}, "total_slots": 4},
            },
            ("m", "llama.cpp", 2048, 4),
        ),
        (
            {
                "/v1/models": {"data": [{"id": "nomic-embed"}, {"id": "m:latest"}]},
                "/api/ps": {"models": [{"name": "m:latest", "context_length": 1024}]},
            },
            ("m:latest", "ollama", 1024, None),
        ),
        ({"/v1/models": {"data": [{"id": "m"}]}, "/info": {"max_total_tokens": 999}}, ("m", "tgi", 999, None)),
        ({"/v1/models": {"data": [7, {"id": "m", "max_model_len": "lots"}]}}, ("m", None, None, None)),
        ({}, ("default", None, None, None)),
    ],
)
def test_each_server_is_asked_in_its_own_way(pages, expected):
    with FakeServer(pages=pages) as server:
        info = plan_for(server).info
    assert (info.profile.target.model, info.server, info.context_tokens, info.config.batch_limit) == expected


def test_it_waits_for_a_model_that_is_loading():
    steps = []

    def models(request):
        loaded = sum("Loading" in step for step in steps) >= 2
        request.answer(200, {"data": [{"id": "late"}]}) if loaded else request.refuse(503, "Loading model")

    with FakeServer(pages={"/v1/models": models}) as server:
        assert plan_for(server, steps=steps).info.profile.target.model == "late"


def test_a_length_that_cannot_fit_is_refused_before_any_request():
    with FakeServer() as server, pytest.raises(InputError, match="4096"):
        plan_for(server, input_tokens=5000)
    assert not server.requests


def test_a_wrong_model_gets_the_list():
    with (
        FakeServer(lambda request: request.refuse(404, "no such model")) as server,
        pytest.raises(ServerError, match="one of: fake"),
    ):
        plan_for(server, model="typo")


def test_a_missing_key_gets_the_fix():
    pages = {"/v1/models": lambda request: request.refuse(401, "who are you")}
    with FakeServer(pages=pages) as server, pytest.raises(ServerError, match=r"who are you.*--api-key"):
        plan_for(server)


OUT_OF_TOKENS = "Could not finish the message because max_tokens or model output limit was reached."
THINKING_BUDGET = "`max_tokens` must be greater than `thinking.budget_tokens`."


def refusing_below(tokens, message):
    return FakeServer(lambda request: request.asked < tokens and request.refuse(400, message), gap_s=0)


@pytest.mark.parametrize(
    ("least", "message", "asked"),
    [(16, "max_tokens must be at least 16", 16), (50, OUT_OF_TOKENS, 64), (50, THINKING_BUDGET, 64)],
)
def test_a_model_that_refuses_tiny_answers_is_timed_with_longer_ones(least, message, asked):
    with refusing_below(least, message) as server:
        plan = plan_for(server)
    assert plan.setup.dialect.ignore_eos
    assert plan.info.idle.prefill
    assert server.requests[-2].asked == asked  # the last one tries ignore_eos


def test_a_workload_whose_own_answers_are_too_short_gets_the_fix():
    with refusing_below(1025, THINKING_BUDGET) as server, pytest.raises(ServerError, match="Raise --output-tokens"):
        plan_for(server)


@pytest.mark.parametrize("as_refusal", [True, False])
def test_a_model_that_only_reasons_does_not_end_the_run(as_refusal):
    def silent(request):
        if as_refusal:
            return request.refuse(400, OUT_OF_TOKENS)
        usage = {"prompt_tokens": len(request.words), "completion_tokens": request.asked}
        return request.answer(200, token("", finish="length") + event(choices=[], usage=usage) + DONE)

    with FakeServer(silent) as server:
        notes = " ".join(plan_for(server).info.notes)
    assert "no output to time" in notes
    assert "estimates" not in notes


@pytest.mark.parametrize("message", ["stream_options.continuous_usage_stats is not permitted", "bad request"])
def test_running_usage_is_asked_for_where_the_server_takes_it(message):
    with FakeServer(gap_s=0) as server:
        assert plan_for(server).setup.dialect.running_usage

    def strict(request):
        return "continuous_usage_stats" in request.body["stream_options"] and request.refuse(400, message)

    with FakeServer(strict, gap_s=0) as server:
        dialect = plan_for(server).setup.dialect
    assert (dialect.running_usage, dialect.stream_usage, dialect.ignore_eos) == (False, True, True)


def test_its_own_short_answers_do_not_clash_with_the_extra_body():
    with FakeServer(gap_s=0) as server:
        plan = plan_for(server, extra_body={"min_tokens": 64, "n": 4})
    assert {(request.body["min_tokens"], request.body["n"]) for request in server.requests} == {(1, 1)}
    assert plan.setup.route.extra_body == {"min_tokens": 64, "n": 4}


async def endless(request):
    request.begin()
    while True:
        request.write(token() * 20)
        await asyncio.sleep(0.001)


def test_an_endless_answer_is_ended_and_named():
    with FakeServer(endless) as server:
        plan = plan_for(server)
    assert "ignores max_tokens" in plan.info.notes[-1]
    assert not plan.setup.dialect.ignore_eos


def test_a_server_that_obeys_only_the_newer_limit_is_sent_that():
    with FakeServer(lambda request: "max_tokens" in request.body and endless(request), gap_s=0) as server:
        assert plan_for(server).setup.dialect.limit_field == "max_completion_tokens"


def test_the_settings_of_sglang():
    info = {
        "max_running_requests": None,
        "chunked_prefill_size": 8192,
        "max_total_num_tokens": 20480,
        "page_size": 1,
        "disable_radix_cache": False,
        "mem_fraction_static": 0.84,
        "enable_mixed_chunk": False,
        "speculative_algorithm": "EAGLE",
        "dp_size": 2,
        "internal_states": [{"effective_max_running_requests_per_dp": 128}],
    }
    pages = {"/v1/models": {"data": [{"id": "m", "owned_by": "sglang"}]}, "/get_server_info": info}
    with FakeServer(pages=pages, gap_s=0) as server:
        assert plan_for(server).info.config == SchedulerConfig(128, 8192, 20480, 1, True, None, 0.84, False, True, 2)


def test_the_settings_of_vllm_come_from_the_typed_metrics_page():
    page = b'vllm:cache_config_info{block_size="16",num_gpu_blocks="10",kv_cache_memory_bytes="999"} 1'
    with FakeServer(pages={"/v1/models": {"data": [{"id": "m"}]}, "/stats": page}, gap_s=0) as server:
        (route,) = find_routes(Target(server.url), None)
        replicas = pages_of([route], ["/stats"], {})
        found = with_client([route], Profile(), lambda client: preflight(client, Profile(), [].append, replicas))
    assert (found.server, found.config.cache_tokens, found.config.cache_bytes) == ("vllm", 160, 999)


def test_the_limit_of_tgi_on_the_prompt_alone():
    pages = {"/v1/models": {"data": [{"id": "m"}]}, "/info": {"max_total_tokens": 4096, "max_input_tokens": 400}}
    with FakeServer(pages=pages, gap_s=0) as server:
        assert plan_for(server).setup.calibration.max_input_tokens == 400
        assert max(len(request.words) for request in server.requests) < 400
        with pytest.raises(InputError, match="400"):
            plan_for(server, input_tokens=500)


def test_a_model_on_a_later_page_of_the_list_is_found():
    def models(request):
        if "after_id=first" in request.path:
            request.answer(200, {"data": [{"id": "m", "max_input_tokens": 999}], "has_more": False})
        else:
            request.answer(200, {"data": [{"id": "first"}], "has_more": True, "last_id": "first"})

    with FakeServer(pages={"/v1/models": models}, gap_s=0) as server:
        assert plan_for(server, model="m").info.context_tokens == 999


def test_the_cached_count_of_ollama_is_not_believed():
    with FakeServer(pages={"/api/ps": {"models": []}}, gap_s=0) as server:
        assert not plan_for(server).setup.dialect.counts_cached


def test_a_prompt_that_the_server_cut_does_not_bend_the_calibration():
    replies = [TimedReply(words, None, 0, [1], Usage(tokens)) for words, tokens in ((40, 50), (240, 250), (3000, 1024))]
    assert calibration_from(replies, None).tokens_per_word == 1


def test_a_compile_for_each_new_length_does_not_reach_the_idle_timings():
    compiled = set()

    async def compile_once(request):
        shape = (len(request.words).bit_length(), request.asked)
        if shape not in compiled:
            compiled.add(shape)
            await asyncio.sleep(0.4)

    with FakeServer(compile_once) as server:
        idle = plan_for(server).info.idle
    assert idle.prefill[-1][0] >= 300
    assert max(idle.floor_ms, *(ttft_ms for _, ttft_ms in idle.prefill)) < 400
