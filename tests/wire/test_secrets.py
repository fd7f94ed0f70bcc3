import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest

from phasescope.wire.quotes import without_quotes
from phasescope.wire.secrets import MASK, body_secrets, public_body, redact

KEY = 'sk-A1/b+2="é&xyz789'


@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        KEY.lower(),
        quote(KEY),
        quote_plus(KEY),
        html.escape(KEY),
        json.dumps(KEY)[1:-1],
        json.dumps(KEY, ensure_ascii=False)[1:-1],
        json.dumps(KEY)[1:-1].replace("/", "\\/"),
        json.dumps(KEY, ensure_ascii=False)[1:-1].replace("&", "\\u0026"),
        base64.b64encode(KEY.encode()).decode().rstrip("="),
    ],
)
def test_every_spelling_is_hidden(echo):
    assert redact(f"bad key {echo}, try {echo}!", [f"Bearer {KEY}"]) == f"bad key {MASK}, try {MASK}!"


def test_what_a_server_takes_out_of_a_header_is_hidden():
    secrets = [f"Basic {base64.b64encode(b'me:hunter22').decode()}", "theme=1; session=abcdef123"]
    assert redact("me:hunter22, hunter22, abcdef123", secrets) == f"{MASK}, {MASK}, {MASK}"


@pytest.mark.parametrize("length", range(6, len(KEY)))
def test_a_secret_cut_off_at_the_end_is_hidden(length):
    assert redact(f"bad key {KEY[:length]}", [KEY]) == f"bad key {MASK}"


def test_overlapping_secrets_leave_nothing():
    assert redact("(abcdefgh12345678)", ["abcdefgh1234", "efgh12345678", "hidden"]) == f"({MASK})"


def test_short_values_do_not_shred_a_message():
    message = "limit of 1 in 1024 is a product of the plan"
    assert redact(message, ["1", "", "a", "prod"]) == message
    assert redact("team=prod, team%3Dprod", ["prod"]) == f"team={MASK}, team%3D{MASK}"


def test_credentials_leave_the_body():
    kept = {
        "max_tokens": 5,
        "stop_token_ids": [2],
        "eos_token": "</s>",
        "prompt_cache_key": "a",
        "timings_per_token": True,
        "tools": [{"parameters": {"properties": {"password": {"type": "string"}}}}],
    }
    hidden = {"api_key": "s1", "accessToken": "s2", "aws_secret_access_key": "s3", "extra_headers": {"X-A": "s4"}}
    body = kept | hidden | {"fallbacks": [{"model": "m", "API-KEY": "s5"}]}
    assert public_body(body) == kept | {"fallbacks": [{"model": "m"}]}
    assert body_secrets(body) == ["s1", "s2", "s3", "s4", "s5"]


@pytest.mark.parametrize("echo", ["sk-proj-Ab3", "sk-proj-Ab3d****9Zq1", "sk-p...9Zq1", "Xy77Kk9Zq1"])
def test_a_part_of_a_key_is_hidden_anywhere(echo):
    shown = redact(f"Incorrect key {echo} was given", ["sk-proj-Ab3dE5fGh8Xy77Kk9Zq1"])
    assert re.sub(r"\[hidden\]|[*.]", "", shown) == "Incorrect key  was given"


@pytest.mark.parametrize(
    "field",
    [
        {"pwd": 1234},
        {"apiKeys": ["1234"]},
        {"db_pass": "1234"},
        {"ACCESS_TOKENS": ["1234"]},
        {"api_key_2": "1234"},
        {"store": "redis://me:1234@cache"},
        {"upstream": "sk-1234567890abcdefghij"},
    ],
)
def test_credentials_under_other_names(field):
    assert public_body(field) == {}
    assert "1234" in body_secrets(field)[0]


PROMPT = 'Patient: Zoë O\'Neil\nborn 1961, asks about "warfarin" 患者の血液検査の結果について教えてください'


@pytest.mark.parametrize("quoted", [PROMPT, json.dumps(PROMPT), repr(PROMPT), f"{PROMPT[:17]}...{PROMPT[-14:]}"])
def test_a_quoted_prompt_is_masked_and_the_cause_is_kept(quoted):
    shown = without_quotes(f"Invalid content {quoted} at index 0", [{"role": "user", "content": PROMPT}])
    assert re.sub(r"\[prompt\]|['\".]", "", shown) == "Invalid content  at index 0"


def test_a_short_prompt_is_masked_when_quoted_whole():
    assert without_quotes("user said: Hi Bob", [{"role": "user", "content": "Hi Bob"}]) == "user said: [prompt]"
