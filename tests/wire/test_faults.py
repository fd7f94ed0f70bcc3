import pytest

from phasescope.client.http.single_request import with_client
from phasescope.profile.model import Profile, Target
from phasescope.session.routes import find_routes
from phasescope.wire.faults import MAX_MESSAGE_CHARS, Fault, refusal, retry_after_s
from tests.fake_server import DONE, FakeServer, token

NOW = 1_000_000_000  # 2001-09-09 01:46:40 UTC


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error": {"message": "too long", "param": null}}', "too long"),
        (b'{"error": {"message": "not allowed", "param": "ignore_eos"}}', "not allowed (ignore_eos)"),
        (b'{"object": "error", "message": "too long"}', "too long"),
        (b'{"error": "too long", "error_type": "validation"}', "too long"),
        (b'{"error": "Bad Request", "message": "too long"}', "too long"),
        (b'[{"error": {"message": "too long"}}]', "too long"),
        (b'{"detail": "Not Found"}', "Not Found"),
        (b'{"detail": [{"loc": ["body", "ignore_eos"], "msg": "extra"}]}', "extra (body.ignore_eos)"),
        (b'{"status": 9}', '{"status": 9}'),
        (b"<html><head><TITLE>502 Bad\n Gateway</TITLE></head><body>nginx</body>", "502 Bad Gateway"),
        (b"<p>Try <b>later</b></p>", "Try later"),
        (b"\xef\xbb\xbfno healthy upstream \xff\n", "no healthy upstream \ufffd"),
        (b'{"error": "half \\ud83e"}', "half ?"),
        (b"", "Bad Request"),
    ],
)
def test_a_refusal_has_the_servers_own_words(body, message):
    assert refusal(400, body) == Fault("http_400", message)


def test_a_redirect_says_where_it_leads():
    assert "https://other.test/v1" in refusal(307, b"", "https://other.test/v1").message


@pytest.mark.parametrize("body", [b"a" * 10**6, b"[" * 10**6, b"<" * 10**6, b"<p>&#" + b"1" * 10**6], ids=range(4))
def test_a_message_is_bounded(body):
    assert 0 < len(refusal(529, body).message) <= MAX_MESSAGE_CHARS


def test_a_page_is_no_stream_but_a_relabelled_stream_is():
    def fault(body, content_type):
        with FakeServer(lambda request: request.answer(200, body, content_type=content_type)) as server:
            return with_client(
                find_routes(Target(server.url), None), Profile(), lambda caller: caller.call("hi", 1)
            ).fault

    stream = token(finish="stop") + DONE
    assert fault(b"<html>Sign in</html>", "Text/HTML; charset=utf-8").kind == "not_a_stream"
    assert not any(fault(stream, label) for label in ("", "text/plain", "application/json", "text/event-stream"))


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"Retry-After": "3"}, 3),
        ({"retry-after": "0.5"}, 0.5),
        ({"Retry-After": "3", "Retry-After-Ms": "250"}, 0.25),
        ({"Retry-After": "3", "retry-after-ms": "soon"}, 3),
        ({"Retry-After": "Sun, 09 Sep 2001 01:47:00 GMT"}, 20),
        ({"Retry-After": "Sun Sep  9 01:47:00 2001"}, 20),
        ({"Retry-After": "Sat, 08 Sep 2001 00:00:00 GMT"}, 0),
        *(({"Retry-After": value}, None) for value in ("", "-1", "nan", "inf", "soon", "Sun, 99 Sep 2001 01:47:00")),
        ({}, None),
    ],
)
def test_retry_after(headers, wait_s):
    assert retry_after_s(headers, NOW) == wait_s
