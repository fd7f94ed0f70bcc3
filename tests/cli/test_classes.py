"""A class's own model, headers and extra body."""

import pytest

from phasescope.errors import ServerError
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.session.plan import make_plan
from phasescope.session.spec import RunSpec
from tests.fake_server import DONE, FakeServer, event
from tests.program import BARE

PROFILE = """
target = { headers = { X-Tenant = "everyone" }, extra_body = { priority = 5, top_k = 2 } }
[[class]]
name = "a"
model = "lora-a"
headers = { x-tenant = "tenant-secret-a" }
extra_body = { priority = 1, auth_token = "body-secret-a" }
[[class]]
name = "b"
"""


def test_each_class_sends_its_own_and_no_secret_is_kept(phasescope, tmp_path):
    def answer(request):
        if len(server.requests) > 8:
            return request.refuse(403, f"{request.headers['x-tenant']} {request.body.get('auth_token')}")
        choice = {"delta": {"content": "hi"}, "finish_reason": "length"}
        reply = event(model=f"served-{request.body['model']}", choices=[choice]) + DONE
        return request.answer(200, reply, content_type="text/event-stream")

    (tmp_path / "p.toml").write_text(PROFILE)
    with FakeServer(answer) as server:
        outputs = "--record r.db --html r.html --csv r.csv --save-profile s.toml"
        outcome = phasescope(f"run p.toml {server.url} {BARE.replace('--no-record', '')} -n 10 {outputs}")
    sent = {(each.body["model"], each.headers["x-tenant"], each.body["priority"]) for each in server.requests}
    assert sent == {("lora-a", "tenant-secret-a", 1), (outcome["target.model"], "everyone", 5)}
    assert {each.body["top_k"] for each in server.requests} == {2}
    assert (outcome["requests.ok"], [error["kind"] for error in outcome["errors"]]) == (8, ["http_403"])
    again = phasescope("report r.db --slo errors=25% --csv -", summary=False)
    kept = [path.read_bytes() for path in tmp_path.iterdir() if path.is_file() and path.name != "p.toml"]
    assert not any(b"secret-a" in each for each in [*kept, (outcome.out + outcome.err + again.out).encode()])
    assert 'model = "lora-a"' in (tmp_path / "s.toml").read_text()


def test_the_preflight_names_the_class_whose_model_is_refused():
    classes = (RequestClass("base"), RequestClass("support", model="lora-typo"))
    with FakeServer(lambda request: request.body["model"] != "fake" and request.refuse(404, "no such model")) as server:
        profile = Profile(target=Target(server.url), classes=classes, stages=(Stage(Setting(1)),))
        with pytest.raises(ServerError, match=r"class support\. Set its model to one of: fake"):
            make_plan(RunSpec(profile, metrics_urls=()), lambda _: None)
