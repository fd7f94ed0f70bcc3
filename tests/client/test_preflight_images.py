import asyncio

import pytest

from phasescope.errors import InputError, ServerError
from phasescope.profile.model import Profile, RequestClass, Target
from phasescope.session.plan import make_plan
from phasescope.session.spec import RunSpec
from tests.fake_server import DONE, FakeServer, event, token


def plan_for(server, api=None, **fields):
    profile = Profile(target=Target(server.url, api=api), classes=(RequestClass(input_tokens=100, **fields),))
    return make_plan(RunSpec(profile, metrics_urls=()), lambda step: None)


def parts_of(request):
    content = request.body["messages"][0]["content"]
    return content if isinstance(content, list) else []


async def vision_model(request):
    """An image is 300 tokens and takes 50 ms."""
    if not parts_of(request):
        return False
    text, *images = parts_of(request)
    await asyncio.sleep(0.05 * len(images))
    usage = {"prompt_tokens": 7 + len(text["text"].split()) + 300 * len(images), "completion_tokens": 1}
    request.begin()
    request.write(token(finish="stop") + event(choices=[], usage=usage) + DONE)
    request.write(b"")
    return True


def test_the_idle_timings_and_the_token_counts_include_the_images():
    with FakeServer(vision_model, gap_s=0) as server:
        plan = plan_for(server, images=2, image_size=(32, 16))
    assert plan.setup.calibration.tokens_per_image((32, 16)) == 300
    timings = plan.info.idle.prefill
    assert [tokens for tokens, _ in timings[:2]] == [611, 700]
    assert min(ttft_ms for _, ttft_ms in timings[:2]) >= 99


def test_a_model_that_takes_no_images_is_found_before_any_load():
    server = FakeServer(lambda request: bool(parts_of(request)) and request.refuse(500, "no mmproj"), gap_s=0)
    with server, pytest.raises(ServerError, match=r"no mmproj.*Check that the model takes images"):
        plan_for(server, images=1)


def test_the_completions_api_takes_no_images():
    with FakeServer() as server, pytest.raises(InputError, match="takes no images"):
        plan_for(server, "completions", images=1)
