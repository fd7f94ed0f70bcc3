"""Only strings: nothing here opens a connection."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.errors import InputError
from phasescope.wire.address import resolve
from phasescope.wire.secrets import redact

CHAT = "/v1/chat/completions"
AZURE = "https://team.openai.azure.com"
VARIABLES = {"OPENAI_API_KEY": "for-openai", "ANTHROPIC_API_KEY": "for-anthropic"}


def endpoint(url, api=None, api_key=None, headers=None, environ=None):
    return resolve(url, api=api, api_key=api_key, headers=headers or {}, environ=environ or {})


@pytest.mark.parametrize(
    ("typed", "url", "api"),
    [
        *(
            (f"gpu:8000{end}", f"http://gpu:8000{CHAT}", "chat")
            for end in ("", "/", "/v1", "//v1/", CHAT, "/v1/models")
        ),
        (":8000", f"http://127.0.0.1:8000{CHAT}", "chat"),
        ("8000", f"http://127.0.0.1:8000{CHAT}", "chat"),
        ("[::1]:8000", f"http://[::1]:8000{CHAT}", "chat"),
        (" 'HTTPS://GPU_1/v1#top'\n", f"https://gpu_1{CHAT}", "chat"),
        ("gpu:443", f"https://gpu:443{CHAT}", "chat"),
        ("bücher.test", f"http://xn--bcher-kva.test{CHAT}", "chat"),
        ("gpu/My Team/llm?api-version=7", f"http://gpu/My%20Team/llm{CHAT}?api-version=7", "chat"),
        ("gpu/models", f"http://gpu/models{CHAT}", "chat"),
        ("gpu/chat/completions", "http://gpu/chat/completions", "chat"),
        ("gpu/v1beta/openai/", "http://gpu/v1beta/openai/chat/completions", "chat"),
        ("gpu/v1/completions", "http://gpu/v1/completions", "completions"),
        ("gpu/a/v1/responses", "http://gpu/a/v1/responses", "responses"),
        ("gpu/v1/messages", "http://gpu/v1/messages", "anthropic"),
        ("gpu/a/api/generate", "http://gpu/a/api/chat", "ollama"),
        ("api.openai.com", f"https://api.openai.com{CHAT}", "chat"),
        ("api.anthropic.com", "https://api.anthropic.com/v1/messages", "anthropic"),
        ("api.groq.com", f"https://api.groq.com/openai{CHAT}", "chat"),
        ("api.cohere.ai", f"https://api.cohere.ai/compatibility{CHAT}", "chat"),
        ("api.perplexity.ai", "https://api.perplexity.ai/chat/completions", "chat"),
        ("team.openai.azure.com", f"{AZURE}/openai{CHAT}", "chat"),
        (f"{AZURE}/openai/responses?api-version=9", f"{AZURE}/openai/responses?api-version=9", "responses"),
    ],
)
def test_addresses_as_people_type_them(typed, url, api):
    found = endpoint(typed)
    assert (found.url, found.shown, found.api) == (url, url, api)
    assert endpoint(found.shown) == found


@pytest.mark.parametrize(
    ("typed", "api", "path"),
    [
        (f"gpu/a{CHAT}", "anthropic", "/a/v1/messages"),
        ("gpu/api/chat", "chat", CHAT),
        *((f"gpu/a{end}", "ollama", "/a/api/chat") for end in ("", "/v1", "/api")),
    ],
)
def test_a_named_api_beats_the_path(typed, api, path):
    assert endpoint(typed, api).url == f"http://gpu{path}"


@pytest.mark.parametrize(
    ("typed", "models", "props"),
    [
        (f"gpu/a{CHAT}?k=1", "/a/v1/models?k=1", "/a/props?k=1"),
        ("gpu/api/chat", "/v1/models", "/props"),
        ("gpu/openai/v1", "/openai/v1/models", "/openai/props"),
        ("gpu/v1beta/openai", "/v1beta/openai/models", "/props"),
        ("gpu/openai/deployments/d?api-version=9", "/openai/models?api-version=9", "/props?api-version=9"),
    ],
)
def test_siblings(typed, models, props):
    found = endpoint(typed)
    assert (found.sibling("/v1/models"), found.sibling("/props")) == (f"http://gpu{models}", f"http://gpu{props}")


def test_azure_has_responses_beside_its_deployments():
    found = endpoint(f"{AZURE}/openai/deployments/big", api="responses")
    assert (found.url.partition("?")[0], found.model_hint) == (f"{AZURE}/openai/responses", "big")


def test_an_azure_deployment():
    found = endpoint(f"{AZURE}/openai/deployments/big", api_key="abc")
    assert found.url.startswith(f"{AZURE}/openai/deployments/big/chat/completions?api-version=")
    assert found.query >= "api-version=2024-12-01-preview"  # the first that reasoning models take
    assert (found.vendor, found.model_hint, found.headers) == ("azure", "big", {"api-key": "abc"})
    assert endpoint(AZURE, api_key="eyJa.b.c").headers == {"Authorization": "Bearer eyJa.b.c"}


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("api.openai.com", "for-openai"),
        ("api.anthropic.com", "for-anthropic"),
        ("http://api.openai.com", None),
        ("https://api.openai.com.gateway.test", None),
        ("https://myapi.openai.com", None),
        ("https://gateway.test/api.openai.com/v1/messages", None),
        (AZURE, None),
    ],
)
def test_a_vendors_key_goes_only_to_its_own_host(url, key):
    sent = str(endpoint(url, environ=VARIABLES).headers)
    assert [value for value in VARIABLES.values() if value in sent] == ([key] if key else [])


def test_the_flag_beats_the_variable_which_beats_the_vendors():
    environ = VARIABLES | {"PHASESCOPE_API_KEY": "own\r\n"}
    assert endpoint("api.openai.com", environ=environ).headers == {"Authorization": "Bearer own"}
    assert endpoint("gpu", api_key="'Bearer flag'", environ=environ).headers == {"Authorization": "Bearer flag"}


def test_anthropic_headers():
    assert endpoint("api.anthropic.com", api_key="k").headers == {"anthropic-version": "2023-06-01", "x-api-key": "k"}
    assert endpoint("gpu/v1/messages", api_key="k").headers["Authorization"] == "Bearer k"


def test_the_users_headers_come_last():
    assert endpoint("gpu", api_key="k", headers={"AUTHORIZATION": " a: b\n"}).headers == {"AUTHORIZATION": "a: b"}


def test_secrets_are_sent_and_never_shown():
    found = endpoint("https://me:p%40ss-one@gpu/v1?sig=two%2Fxxxxx&api-version=7&three-xx", headers={"X-A": "four-xxx"})
    assert found.url == f"https://gpu{CHAT}?sig=two%2Fxxxxx&api-version=7&three-xx"
    assert found.headers["Authorization"] == "Basic bWU6cEBzcy1vbmU="
    assert found.shown == f"https://gpu{CHAT}?api-version=7"
    shown = repr(found) + redact(f"{found.url} {found.headers} me:p@ss-one two/xxxxx", found.secrets)
    assert not any(secret in shown for secret in ("one", "two", "three", "four", "bWU6"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"url": " "}, "empty"),
        ({"url": "ftp://me:SECRET@gpu"}, "http://"),
        ({"url": "http:/gpu?key=SECRET"}, "://"),
        ({"url": "http://"}, "no host"),
        ({"url": "gpu:SECRET"}, "port"),
        ({"url": "gpu:70000"}, "65535"),
        ({"url": "::1:8000"}, "brackets"),
        ({"url": "[SECRET]:80"}, "host"),
        ({"url": "127.0.0.256"}, "host"),
        ({"url": "my gpu"}, "host"),
        ({"url": "gpu/\nSECRET"}, "line break"),
        ({"url": "me:SECRET/x@gpu"}, "%2F"),
        ({"url": "me:12/SECRET@gpu"}, "%2F"),
        ({"url": "gpu/" + "a" * 9000}, "8,192"),
        ({"url": "me:SECRET@gpu", "api_key": "SECRET"}, "Authorization"),
        ({"api": "antropic"}, "did you mean anthropic?"),
        ({"api_key": "SECRET\nmore"}, "--api-key"),
        ({"environ": {"PHASESCOPE_API_KEY": "SECRET…"}}, "PHASESCOPE_API_KEY"),
        ({"headers": {"Bearer SECRET": ""}}, "Name: value"),
        ({"headers": {"X-A": "SECRET\r\nX-B: 1"}}, "X-A"),
        ({"headers": {"Content-Length": "1"}}, "Content-Length"),
    ],
)
def test_wrong_input_names_the_cause_and_no_secret(arguments, words):
    with pytest.raises(InputError) as error:
        endpoint(**{"url": "gpu"} | arguments)
    assert words in str(error.value)
    assert "secret" not in str(error.value).lower()


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.lists(st.sampled_from([*":/@?#[]%&=. '\udc80é²", "http://", "gpu", "80", "::1", "/v1", "/messages"]), max_size=9)
)
def test_any_address_is_refused_or_can_be_typed_again(pieces):
    found = None
    with contextlib.suppress(InputError):
        found = endpoint("".join(pieces))
    assert found is None or endpoint(found.shown).url == found.shown
