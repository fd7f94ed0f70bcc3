"""`phasescope capture --listen`, as a user runs it."""

import http.client
import json
import os
import signal
import socket

import pytest

from tests.fake_server import FakeServer, until
from tests.program import children_of

KEY = "sk-0123456789abcdefghij"
MANUAL = "zebrafish " * 600


def listening(phasescope, server, flags=""):
    started = phasescope.start(
        f"capture {server.url} --listen 0 --trace day.jsonl {flags}", env={"PHASESCOPE_API_KEY": "sk-our-own-key"}
    )
    address = started.process.stderr.readline().split()[4]
    assert address.startswith("http://127.0.0.1:")
    return started, http.client.HTTPConnection(address.split("/")[2], timeout=60)


def ask(connection, text, tokens, headers=None):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": tokens, "stream_options": {"x": 1}}
    connection.request("POST", f"/v1/chat/completions?key={KEY}", json.dumps(body), headers or {})
    return connection.getresponse().read().decode()


def refusing_quaggas(request):
    return "quagga" in request.words and request.refuse(400, f"quagga is not allowed with {KEY}")


def test_traffic_is_reported_and_played_again_and_no_text_is_kept(phasescope, tmp_path):
    with FakeServer(refusing_quaggas, ttft_s=0, gap_s=0) as server:
        started, connection = listening(phasescope, server, "--record day.db --csv day.csv --html day.html")
        assert ask(connection, MANUAL + "wombat " * 200, 5).count("data: ") == 7
        ask(connection, MANUAL + "numbat " * 100, 9, {"Authorization": f"Bearer {KEY}"})
        assert "quagga is not allowed" in ask(connection, "quagga", 1)
        started.process.send_signal(signal.SIGINT)
        outcome = started.finish(130)
        assert [request.headers.get("authorization") for request in server.requests] == [None, f"Bearer {KEY}", None]
        assert outcome["requests"] == {"sent": 3, "ok": 2, "failed": 1, "cancelled": 0}
        assert outcome["levels.0.label"] == "live traffic"
        assert (outcome["output_length.mean"], outcome.warnings) == (7, {})
        assert "2 requests in 2 conversations" in outcome.err
        kept = [outcome.out.encode(), outcome.err.encode(), *(file.read_bytes() for file in tmp_path.glob("*.*"))]
        assert not [word for word in ("zebrafish", "quagga", KEY) for content in kept if word.encode() in content]

        phasescope(f"run day.db {server.url} --speed 100 -c 1 --no-preflight --model m")
    first, second = server.requests[-2:]
    assert [(len(each.words), each.asked) for each in (first, second)] == [(807, 5), (707, 9)]
    assert len(os.path.commonprefix([first.words, second.words])) == pytest.approx(630, abs=50)  # noqa: RUF071


def test_traffic_passes_while_the_screen_is_stopped_and_a_kill_keeps_the_trace(phasescope, tmp_path):
    with FakeServer(ttft_s=0, gap_s=0) as server:
        started, connection = listening(phasescope, server)
        started.process.send_signal(signal.SIGSTOP)
        assert ask(connection, MANUAL * 40, 5).endswith("[DONE]\n\n")  # more than a pipe holds
        started.process.send_signal(signal.SIGCONT)
        until((tmp_path / "day.jsonl").read_text)
        started.process.kill()
        assert connection.sock.recv(1) == b""  # the relay has gone with it
    assert json.loads((tmp_path / "day.jsonl").read_text())["output_length"] == 5


def test_a_relay_that_dies_ends_the_capture_and_leaves_no_empty_trace(phasescope, tmp_path):
    with FakeServer() as server:
        started, _ = listening(phasescope, server)
        (relay,) = children_of(started.process.pid)
        os.kill(relay, signal.SIGKILL)
        assert "The relay stopped: it was ended by SIGKILL" in started.finish(3).err
    assert not (tmp_path / "day.jsonl").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{server} --listen 0 --trace old.jsonl", "overwrites nothing"),
        ("{server} --listen 0 --trace day.jsonl --json day.jsonl", "both name"),
        ("{server} --listen 70000 --trace day.jsonl", "write a port"),
        ("{server} --listen {port} --trace day.jsonl", "the server's own port"),
        ("user:zebrafish@{server} --listen 0 --trace day.jsonl", "adds nothing to a request"),
        ("{other} --listen {port} --trace day.jsonl", "address already in use"),
    ],
)
def test_bad_input_is_refused_and_changes_no_file(phasescope, tmp_path, line, message):
    (tmp_path / "old.jsonl").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.create_server(("127.0.0.1", 0)) as other:
        port = taken.getsockname()[1]
        line = line.format(server=f"127.0.0.1:{port}", other=f"127.0.0.1:{other.getsockname()[1]}", port=port)
        err = phasescope(f"capture {line}", status=2, summary=False).err
    assert message in err
    assert "zebrafish" not in err
    assert [(file.name, file.read_text()) for file in tmp_path.glob("*.jsonl")] == [("old.jsonl", "mine")]
