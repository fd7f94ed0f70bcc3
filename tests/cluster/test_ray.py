"""`--ray` on a real cluster. As root, with the ray extra: PHASESCOPE_CLUSTER=1 pytest tests/cluster -n0 -s"""

import os
import shutil
import signal
import statistics
import time
from collections import Counter

import pytest
import trustme

from phasescope.events import Sent
from phasescope.sources.recording.reader import open_recording
from tests.cluster.nodes import ADDRESS, HEAD, SECOND, Cluster, wait_for
from tests.fake_server import FakeServer
from tests.program import BARE

pytestmark = pytest.mark.skipif(os.environ.get("PHASESCOPE_CLUSTER") != "1", reason="set PHASESCOPE_CLUSTER=1")

WORKER, ACTOR = "phasescope.client.worker", "ray::WorkerActor"
LOAD = f"{BARE} --metrics off --input-tokens 20 --output-tokens 10"


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.end()


@pytest.fixture
def server(cluster):
    def note_node(request):
        request.node = request.writer.get_extra_info("peername")[0]

    with cluster.inside(HEAD), FakeServer(note_node, ttft_s=0.1, gap_s=0.02, host=HEAD) as server:
        yield server


@pytest.fixture
def start(cluster, server, phasescope):
    def start(flags, address=ADDRESS, url=server.url, load=LOAD, environment=None):
        environment = cluster.environment | (environment or {})
        return phasescope.start(f"run {url} {load} --ray {address} {flags}", env=environment, fresh=True)

    return start


def nodes_seen(server):
    return Counter(getattr(request, "node", None) for request in server.requests)


def under_load(start, server, flags="--duration 60s"):
    run = start(f"--concurrency 4 {flags}")
    wait_for(lambda: min(nodes_seen(server)[node] for node in (HEAD, SECOND)) >= 6 or run.process.poll() is not None)
    return run


def refusal(run):
    (line,) = (line for line in run.finish(3).err.splitlines() if line.startswith("Error"))
    print(line)
    return line


def wait_until_no_workers(cluster, nodes=(HEAD, SECOND)):
    began = time.monotonic()
    wait_for(lambda: not any(cluster.pids(node, command) for node in nodes for command in (WORKER, ACTOR)))
    return time.monotonic() - began


def test_timelines_line_up_though_one_clock_is_days_ahead(start, server, tmp_path):
    run = start("--rate 20 --arrival constant --requests 200 --record run.db").finish()
    assert (run["requests.ok"], run["tokens.output"], run["client.workers"]) == (200, 2000, 2)
    assert nodes_seen(server) == {HEAD: 100, SECOND: 100}
    assert 0 < run["client.cpu"] < 1
    assert run.err.splitlines()[-1] == "Recorded in run.db"
    assert "ray" not in run.err.lower()

    # The server sees both nodes on one clock. A wrong offset would move one node's requests against the other's.
    with open_recording(tmp_path / "run.db") as recording:
        sent_us = {e.request: e.at_us for batch in recording.batches() for e in batch.events if type(e) is Sent}
    shifts_ms = []
    for worker, node in enumerate(dict.fromkeys(request.node for request in server.requests)):
        ours_us = sorted(at_us for request, at_us in sent_us.items() if request % 2 == worker)
        theirs_s = [request.at for request in server.requests if request.node == node]
        shifts_ms.append(statistics.median(s * 1e3 - us / 1e3 for s, us in zip(theirs_s, ours_us, strict=True)))
    print(f"timelines {shifts_ms[1] - shifts_ms[0]:+.3f} ms apart", run["client"], run["ttft_ms"], run.warnings)
    assert abs(shifts_ms[1] - shifts_ms[0]) < 10


def test_workers_are_spread_and_prompts_stay_unique(start, server):
    run = start("--workers 4 --concurrency 8 --requests 40", address="auto").finish()
    assert (run["requests.ok"], run["client.workers"]) == (40, 4)
    assert nodes_seen(server) == {HEAD: 20, SECOND: 20}
    assert len({tuple(request.words) for request in server.requests}) == 40


def test_secrets_reach_the_server_and_none_of_rays_files(start, server, cluster):
    run = under_load(
        start, server, "--duration 60s --api-key sk-only-for-the-server --header 'X-Team: only-for-the-server'"
    )
    assert not any(cluster.pids(SECOND, "only-for-the-server"))
    cluster.kill(SECOND, ACTOR)  # so that Ray logs a failed task too
    wait_until_no_workers(cluster, [SECOND])
    run.process.terminate()
    run.finish(143)
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer sk-only-for-the-server"}
    files = {path: path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file()}
    assert any(b"WorkerActor" in content for content in files.values())
    assert not [path for path, content in files.items() if b"only-for-the-server" in content]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_results(start, server, cluster, number):
    started = under_load(start, server)
    os.killpg(started.process.pid, number)
    run = started.finish(128 + number)
    assert run["requests.ok"] >= 8
    assert "worker_died" not in run.warnings
    wait_until_no_workers(cluster)


def test_actors_end_when_the_main_process_is_killed(start, server, cluster):
    run = under_load(start, server, "--duration 5m")
    (worker,) = cluster.pids(SECOND, WORKER)
    assert os.getpriority(os.PRIO_PROCESS, worker) == os.getpriority(os.PRIO_PROCESS, 0)
    run.process.kill()
    print(f"actors gone after {wait_until_no_workers(cluster):.2f} s")


def test_too_few_cpus(start):
    assert "4 free CPUs for 5 workers" in refusal(start("--workers 5"))


def test_no_cluster_at_the_address(start, server):
    assert "Cannot reach a Ray cluster" in refusal(start("", address=f"{HEAD}:1"))
    with FakeServer(host=HEAD) as not_ray:
        assert "Cannot join the Ray cluster" in refusal(start("", address=f"{HEAD}:{not_ray.port}"))


def test_a_loopback_url_is_refused(start):
    with FakeServer() as local:
        assert f"on node {SECOND}, 127.0.0.1 is that node itself" in refusal(start("", url=local.url))
    assert not local.requests


@pytest.mark.parametrize(
    ("flag", "content"),
    [
        ("--dataset", b'{"prompt": "one"}\n{"prompt": "two"}\n'),
        ("--trace", b'{"timestamp": 0, "input_length": 10, "output_length": 5}\n'),
        ("--ca-cert", trustme.CA().cert_pem.bytes()),
    ],
    ids=["dataset", "trace", "ca"],
)
def test_a_file_that_one_node_lacks(start, server, cluster, flag, content):
    path = cluster.head_only / "file.jsonl"
    path.write_bytes(content)
    line = refusal(start(f"{flag} {path} --duration 1s", load=BARE))
    assert all(part in line for part in (SECOND, str(path), "Every node needs the file"))
    assert not server.requests


@pytest.mark.parametrize(
    ("source", "words"), [("raise ModuleNotFoundError", "no phasescope"), ("__version__ = '0.0'", "phasescope 0.0")]
)
def test_a_node_with_the_wrong_install(start, cluster, source, words):
    shadow = cluster.second_path / "phasescope"
    shadow.mkdir()
    (shadow / "__init__.py").touch()
    (shadow / "version.py").write_text(source)
    try:
        assert f"Ray node {SECOND} has {words}." in refusal(start(""))
    finally:
        shutil.rmtree(shadow)


@pytest.mark.parametrize(
    "change",
    [
        {"RAY_AUTH_TOKEN": ""},
        {"RAY_AUTH_TOKEN": "not-the-token"},
        {"RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": "absent"},
        {"RAY_AUTH_MODE": "disabled"},
    ],
    ids=["none", "wrong", "unreadable", "disabled"],
)
def test_a_fault_of_the_token_is_not_blamed_on_the_address(start, change):
    line = refusal(start("", environment=change))
    assert "RAY_AUTH_TOKEN" in line
    assert "HOST:PORT" not in line
    assert "not-the-token" not in line


@pytest.mark.parametrize("command", [WORKER, ACTOR, ""], ids=["worker", "actor", "node"])
def test_a_death_is_reported_and_the_load_moves(start, server, cluster, command):
    started = under_load(start, server, "--duration 6s")
    assert cluster.kill(SECOND, command)
    try:
        run = started.finish()
        print(run.warnings["worker_died"], [(level["start_s"], level["duration_s"]) for level in run["levels"]])
        assert f"on node {SECOND}" in run.warnings["worker_died"]
        assert run["levels.-1.concurrency"] == 4
        assert [request.node for request in server.requests[-8:]] == [HEAD] * 8
        wait_until_no_workers(cluster)
    finally:
        if not command:
            cluster.start_second()
            wait_for(lambda: "4 free CPUs" in refusal(start("--workers 9")), 120)  # Ray has dropped the dead node


def test_losing_the_whole_cluster_keeps_the_results(start, server, cluster):
    """The last test, since it leaves no cluster."""
    started = under_load(start, server)
    cluster.kill(SECOND)
    assert cluster.kill(HEAD, "raylet/raylet")
    run = started.finish(3)
    print(run.err)
    assert run["requests.ok"] >= 8
    assert "The engine stopped" in run.err
    wait_until_no_workers(cluster)
