"""A search claims no limit that levels easier than real use may have given it."""

from tests.fake_server import FakeServer
from tests.program import BARE
from tests.wire.streams import DONE, chunk, data


def test_prompts_that_the_server_has_cached_give_only_an_upper_bound(phasescope, tmp_path):
    (tmp_path / "d.txt").write_text("one and the same question\n")
    usage = {"prompt_tokens": 5, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}}
    reply = chunk("length", content="a") + data({"choices": [], "usage": usage}) + DONE

    async def script(request):
        return request.answer(200, reply, content_type="text/event-stream")

    with FakeServer(script) as server:
        line = f"search {server.url} {BARE} --dataset d.txt --max 1 -n 30 --output-tokens 1 --slo ttft=9s"
        run = phasescope(f"{line} --attainment 10%")
    assert (run["search.best"], run["search.confidence"], run["search.upper_bound"]) == (1, "low", True)


def test_levels_that_end_early_in_a_conversation_give_only_an_upper_bound(phasescope):
    with FakeServer(ttft_s=0, gap_s=0) as server:
        line = f"search {server.url} {BARE} --turns 20 --max 1 -n 5 --input-tokens 9 --output-tokens 1 --slo ttft=9s"
        run = phasescope(line)
    assert run["search.upper_bound"]
    assert any("20 turns got only to about turn" in each["message"] for each in run["warnings"])
