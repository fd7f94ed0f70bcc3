"""TLS, proxies, IPv6, headers and secrets."""

import asyncio
import socket
import ssl
from urllib.parse import urlsplit

import pytest
import trustme

from tests.fake_server import FakeServer
from tests.program import BARE

ONE = f"{BARE} -n 1 --output-tokens 2 --metrics off"


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "llm.test").configure_cert(context)
    (tmp_path / "ca.pem").write_bytes(b"\xef\xbb\xbf" + authority.cert_pem.bytes().replace(b"\n", b"\r\n"))
    return context


def test_tls_is_verified(phasescope, tls):
    with FakeServer(ssl=tls) as server:
        assert "--ca-cert" in phasescope(f"run {server.url}", status=3).err
        assert phasescope(f"run {server.url} {ONE} --ca-cert ca.pem")["requests.ok"] == 1


class Proxy(FakeServer):
    """It tunnels a CONNECT, and answers anything else as a server would."""

    async def _connection(self, reader, writer):
        self._reader = reader
        await super()._connection(reader, writer)

    async def _stream(self, request):
        if request.method != "CONNECT":
            await super()._stream(request)
            return
        target = urlsplit(f"//{request.path}")
        reader, writer = await asyncio.open_connection("127.0.0.1", target.port)
        request.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")

        async def pump(source, sink):
            while data := await source.read(2**16):
                sink.write(data)
            sink.close()

        await asyncio.gather(pump(self._reader, writer), pump(reader, request.writer))


def test_the_proxy_variables_are_obeyed_except_for_loopback(phasescope, tls):
    """Only the proxy ever sees the name llm.test."""
    with Proxy() as proxy, FakeServer() as local, FakeServer(ssl=tls) as secure:
        address = proxy.url.replace("//", "//me:hunter22@")
        phasescope(f"run http://llm.test {ONE}", env={"HTTP_PROXY": address})
        phasescope(f"run {local.url} {BARE} -n 1 --output-tokens 2", env={"HTTP_PROXY": address})
        phasescope(f"run https://llm.test:{secure.port} {ONE} --ca-cert ca.pem", env={"https_proxy": address})
    assert [request.path for request in proxy.requests] == [
        "http://llm.test/v1/chat/completions",
        f"llm.test:{secure.port}",
    ]
    assert all("proxy-authorization" in request.headers for request in proxy.requests)
    assert len(secure.requests) == 1


@pytest.mark.parametrize("command", ["run", "search --slo ttft=1s"])
def test_a_files_address_gets_nothing_without_a_terminal(phasescope, tmp_path, command):
    (tmp_path / "sent.toml").write_text('[target]\nurl = "http://llm.test"')
    with Proxy() as proxy:
        refused = phasescope(f"{command} sent.toml {ONE}", env={"HTTP_PROXY": proxy.url}, status=2)
    assert "add --url http://llm.test/v1/chat/completions" in refused.err
    assert not proxy.requests


def has_ipv6():
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="no IPv6 loopback")
def test_ipv6(phasescope):
    with FakeServer(host="::1") as server:
        assert phasescope(f"run -u [::1]:{server.port} {ONE}")["requests.ok"] == 1


def test_secrets_are_sent_and_never_shown_or_saved(phasescope, tmp_path):
    with FakeServer(
        lambda request: request.refuse(401, f"{request.path} {request.headers} {request.body['api_key']}")
    ) as server:
        run = phasescope(
            f"run {server.url}/v1?key=SECRET-query {ONE} -H 'X-Token: SECRET-header' "
            "--record a.db --save-profile a.toml --html a.html --csv a.csv "
            """--extra-body '{"api_key": "SECRET-body", "top_k": 3, "stream_options": null}'""",
            status=3,
            env={"PHASESCOPE_API_KEY": "SECRET-key"},
        )
    (sent,) = server.requests
    assert (sent.headers["authorization"], sent.headers["x-token"]) == ("Bearer SECRET-key", "SECRET-header")
    assert (sent.headers["accept-encoding"], sent.body["top_k"], "stream_options" in sent.body) == (
        "identity",
        3,
        False,
    )
    assert "SECRET" not in run.out + run.err
    assert [path.name for path in tmp_path.iterdir() if b"SECRET" in path.read_bytes()] == []
