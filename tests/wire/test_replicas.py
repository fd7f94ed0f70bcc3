import pytest
from multidict import CIMultiDict

from phasescope.display import plain
from phasescope.events import MAX_REPLICA_NAMES
from phasescope.wire.replicas import MAX_NAME_CHARS, Named, ReplicaNames, named_in_event, named_in_head


@pytest.mark.parametrize(
    ("status", "headers", "named"),
    [
        (200, {"x-smg-routed-worker-id": "http://w1:8000", "X-Upstream-Addr": "router:80"}, Named("http://w1:8000")),
        (200, {"target-pod": "d-0", "target-pod-ip": "10.0.0.1", "prefill-target-pod": "p-0"}, Named("d-0", "p-0")),
        (200, {"x-litellm-model-id": "7f", "x-litellm-model-api-base": "http://w1/v1"}, Named("http://w1/v1")),
        (200, {"x-litellm-model-id": "7f", "x-litellm-model-api-base": ""}, Named("7f")),
        (200, {"X-Upstream-Addr": "10.0.0.1:80, 10.0.0.2:80"}, Named("10.0.0.2:80")),
        (200, {"X-Upstream-Addr": "10.0.0.1:80, 10.0.0.2:80 : [::1]:80"}, Named("[::1]:80")),
        (502, {"X-Upstream-Addr": "10.0.0.1:80"}, Named("10.0.0.1:80")),
        (502, {"X-Upstream-Addr": "replicas"}, None),
        (503, {"X-Upstream-Host": "-"}, None),
        (200, {"X-Served-By": "cache-fra-1", "Server": "nginx"}, None),
    ],
)
def test_the_headers_of_routers(status, headers, named):
    assert named_in_head(status, CIMultiDict(headers), None) == named


def test_a_header_that_the_user_names_is_the_only_one_read():
    assert named_in_head(200, CIMultiDict({"X-Pod": "a", "target-pod": "b"}), "x-pod") == Named("a")
    assert named_in_head(200, CIMultiDict({"target-pod": "b"}), "x-pod") is None


@pytest.mark.parametrize(
    ("ids", "named"),
    [
        ({"prefill_worker_id": 2**64 - 1, "decode_worker_id": 2**64 - 1}, Named(str(2**64 - 1))),
        ({"prefill_worker_id": 1, "prefill_dp_rank": 0, "decode_worker_id": 2, "decode_dp_rank": 3}, Named("2/3", "1")),
        ({"prefill_worker_id": 1}, None),
        ([1], None),
    ],
)
def test_dynamos_workers(ids, named):
    assert named_in_event({"worker_id": ids}, None) == named


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("https://me:hunter22@w1:8000/v1?api-key=abc", "https://w1:8000/v1"),
        ("me:hunter22@w1:8000", "w1:8000"),
        ("https://gateway/sk-0123456789abcdefgh/v1", "https://gateway/[hidden]/v1"),
        ("task-0123456789abcdefgh", "task-0123456789abcdefgh"),
    ],
)
def test_a_name_loses_its_credentials(name, shown):
    assert ReplicaNames(plain).shown(name) == shown


def test_names_are_plain_and_bounded_and_stay_apart():
    names = ReplicaNames(plain)
    odd = ["x" * 200 + "1", "x" * 200 + "2", "\x1b[2Jw", "\x07[2Jw", "w\udcff", "w\udcfe"]
    shown = set(map(names.shown, odd))
    assert len(shown) == len(odd)
    assert all(name.isprintable() and len(name) <= MAX_NAME_CHARS for name in shown)
    later = [names.shown(str(number)) for number in range(1000)]
    assert len(shown | set(filter(None, later))) == MAX_REPLICA_NAMES + 1
    assert names.shown("0") == "0"
