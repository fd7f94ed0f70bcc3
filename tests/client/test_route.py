import pytest

from phasescope.client.http.route import proxy_for
from phasescope.errors import InputError
from phasescope.profile.model import Target
from phasescope.session.routes import find_routes

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("url", "environ", "expected"),
    [
        ("http://a.test/", {}, None),
        ("http://a.test/", {"HTTP_PROXY": "proxy.test:3128"}, PROXY),
        ("https://a.test/", {"HTTP_PROXY": PROXY}, None),
        ("https://a.test/", {"https_proxy": PROXY, "HTTPS_PROXY": "http://other.test"}, PROXY),
        ("https://a.test/", {"ALL_PROXY": PROXY}, PROXY),
    ],
)
def test_the_proxy_variables(url, environ, expected):
    assert proxy_for(url, environ) == expected


@pytest.mark.parametrize(
    ("host", "no_proxy", "exempt"),
    [
        ("gpu.corp.test", "localhost, .corp.test", True),
        ("gpu.corp.test", "*.CORP.test", True),
        ("gpu.notcorp.test", "corp.test", False),
        ("gpu.test", "*", True),
        ("gpu.test", "gpu.test:8000", True),
        ("gpu.test", "gpu.test:9000", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "192.0.3.0/24", False),
        ("[2001:db8::1]", "2001:db8::1", True),
        *((host, "", True) for host in ("127.8.0.1", "[::1]", "0.0.0.0", "[::]", "[::ffff:127.0.0.1]")),
        *((host, "", True) for host in ("LocalHost", "localhost.", "gpu.localhost")),
        *((host, "", False) for host in ("localhost.test", "127.0.0.1.test", "[::ffff:192.0.2.7]")),
    ],
)
def test_no_proxy(host, no_proxy, exempt):
    assert (proxy_for(f"http://{host}:8000/", {"HTTP_PROXY": PROXY, "NO_PROXY": no_proxy}) is None) == exempt


def test_a_socks_proxy_is_refused_without_showing_its_password():
    with pytest.raises(InputError, match="ALL_PROXY") as caught:
        proxy_for("http://a.test/", {"ALL_PROXY": "socks5://me:hunter22@proxy.test"})
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize("content", [None, b"", b"not a certificate"])
def test_a_wrong_ca_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(InputError, match=r"ca\.pem"):
        find_routes(Target("https://a.test", ca_cert=str(tmp_path / "ca.pem")), None)
