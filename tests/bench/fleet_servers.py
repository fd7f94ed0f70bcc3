"""Real routers, Dynamo and their workers, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import msgspec

from phasescope.servers.simulator import DEFAULTS
from phasescope.simulator.hardware import SERVED_COST
from tests.real.install import tool
from tests.real.servers import Llama, Server

ENVIRONMENTS = "PHASESCOPE_ROUTERS"


def installed(name, *path):
    return Path(os.environ[ENVIRONMENTS], name, *path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def simulated_worker(slower=1, **settings):
    config = msgspec.structs.replace(DEFAULTS, **settings)
    command = [sys.executable, "-m", "phasescope.simulator", msgspec.json.encode((config, SERVED_COST.slowed(slower)))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print("key", file=process.stdin, flush=True)
        yield process.stdout.readline().strip()


class PinnedLlama(Llama):
    def __init__(self, folder, core, slots):
        super().__init__(folder)
        self._core, self._slots = core, slots

    def command(self):
        sizes = ["--parallel", str(self._slots), "--ctx-size", str(1024 * self._slots)]
        return ["taskset", "-c", str(self._core), *super().command(), *sizes]


@contextlib.contextmanager
def llama_worker(folder, index, slots=8, shares_its_core=False):
    core = sorted(os.sched_getaffinity(0))[index]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(PinnedLlama(folder, core, slots))
        server.wait_for(lambda: "all slots are idle" in server.log)
        if shares_its_core:
            command = ["taskset", "-c", str(core), sys.executable, "-c", "while True: pass"]
            stack.callback(stack.enter_context(subprocess.Popen(command, start_new_session=True)).kill)
        yield server.url


class Front(Server):
    start_s = 90

    def __enter__(self):
        super().__enter__()
        with contextlib.ExitStack() as stack:
            stack.callback(self.kill)
            self.wait_for(self._answers)
            stack.pop_all()
        return self

    def _answers(self):
        body = (
            b'{"model": "%s", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}' % self.model.encode()
        )
        request = urllib.request.Request(f"{self.url}/v1/chat/completions", body, {"Content-Type": "application/json"})
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10).close()
        except OSError:
            return False
        return True


class Router(Front):
    def __init__(self, folder, name, policy, urls, model):
        super().__init__(folder)
        self._name, self._policy, self._urls, self.model = name, policy, urls, model
        self.environment["HF_HUB_OFFLINE"] = "1"

    def command(self):
        if self._name.startswith("nginx"):
            return self._nginx()
        program = {
            "smg": [installed("smg", "bin/smg"), "launch"],
            "vllm-router": [installed("vllm-router", "bin/vllm-router")],
            "sglang-router": [installed("sglang-router", "bin/python"), "-m", "sglang_router.launch_router"],
        }[self._name]
        flags = f"--host 127.0.0.1 --port {self.port} --prometheus-host 127.0.0.1 --prometheus-port {free_port()}"
        return [*program, *flags.split(), "--policy", self._policy, "--worker-urls", *self._urls]

    def _nginx(self):
        servers = " ".join(f"server {url.removeprefix('http://')};" for url in self._urls)
        policy = "" if self._policy == "round_robin" else f"{self._policy};"
        header = "add_header X-Upstream-Addr $upstream_addr always;" * (self._name == "nginx-header")
        folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; client_body_buffer_size 1m; {folders}
                upstream workers {{ {policy} {servers} }}
                server {{
                    listen 127.0.0.1:{self.port};
                    location / {{ proxy_pass http://workers; proxy_http_version 1.1; proxy_buffering off; {header} }}
                }}
            }}
        """)
        return [tool("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


class Dynamo(Front):
    """Its real front end and router, before its own mock workers. Each of `workers` is a mode with any flags."""

    model = "smollm2"

    def __init__(self, folder, policy, workers):
        super().__init__(folder)
        self._policy, self._workers, self._nats_port = policy, workers, free_port()
        hosts = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_SYSTEM_HOST")
        self.environment |= dict.fromkeys(hosts, "127.0.0.1") | {
            "DYN_DISCOVERY_BACKEND": "file",
            "DYN_FILE_KV": str(folder / "discovery"),
            "DYN_EVENT_PLANE": "nats",  # its own events would listen on every interface
            "NATS_SERVER": f"nats://127.0.0.1:{self._nats_port}",
            "HF_HUB_OFFLINE": "1",
        }

    def command(self):
        python = installed("dynamo", "bin/python")
        model = f"--model-path {installed('dynamo', self.model)} --model-name {self.model} --kv-bytes-per-token 23040"
        lines = [
            f"{tool('nats-server')} --addr 127.0.0.1 --port {self._nats_port} & sleep 1",
            *(f"{python} -m dynamo.mocker {model} --disaggregation-mode {worker} &" for worker in self._workers),
            "sleep 6",  # so that no worker joins during the run
            f"{python} -m dynamo.frontend --http-host 127.0.0.1 --http-port {self.port} --router-mode {self._policy}",
        ]
        return ["sh", "-c", "\n".join(lines)]
