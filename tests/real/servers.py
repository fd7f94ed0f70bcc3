"""Real servers on free loopback ports, and what their logs say of each request. Linux only."""

import contextlib
import http.client
import os
import re
import shlex
import signal
import socket
import subprocess
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from prometheus_client.parser import text_string_to_metric_families

from tests.fake_server import until
from tests.program import clean_environment
from tests.real.install import llama_program, model_file, ollama_program, tool


@dataclass(frozen=True)
class Served:
    input_tokens: int
    output_tokens: int  # with the end-of-sequence token, as both servers count
    cached_tokens: int
    tpot_ms: float | None


class Server:
    """A subclass gives `command`."""

    scheme = "http"
    start_s = 30

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"{self.scheme}://127.0.0.1:{self.port}"
        self.folder, self.environment = folder, clean_environment()
        self._log_path = folder / f"server{self.port}.log"
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def start(self):
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                self.command(), env=self.environment, stdout=log, stderr=log, start_new_session=True
            )
        self.wait_for(self._listens)

    def kill(self):
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def wait_for(self, condition):
        until(lambda: self._process.poll() is not None or condition(), self.start_s)
        assert self._process.poll() is None, self.log

    def _listens(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


class Llama(Server):
    _REQUEST = re.compile(
        r"prompt eval time =.*?/ +(\d+) tokens.*?eval time = +([\d.]+) ms / +(\d+) tokens"
        r".*?stop processing: n_tokens = (\d+)",
        re.DOTALL,
    )

    def __init__(self, folder, model=None):
        super().__init__(folder)
        self._model = model or model_file()

    def command(self):
        flags = f"--host 127.0.0.1 --port {self.port} --parallel 2 --ctx-size 2048 --threads 1 --threads-batch 1"
        return [llama_program(), "--model", self._model, "--alias", "smollm2", "--metrics", *flags.split()]

    def served(self):
        """Only for requests that came one at a time."""
        until(lambda: self.log.count("processing task") == self.log.count("stop processing"))
        return [self._served(*match) for match in self._REQUEST.findall(self.log)]

    @staticmethod
    def _served(prefilled, decode_ms, output, held):
        # The slot never holds the last token, and the decode time spans one gap fewer than there are tokens.
        gaps = int(output) - 1
        prompt = int(held) - gaps
        return Served(prompt, int(output), prompt - int(prefilled), float(decode_ms) / gaps if gaps else None)


class Ollama(Server):
    def __init__(self, folder, context_tokens=1024):
        super().__init__(folder)
        self.environment = {name: value for name, value in self.environment.items() if "OLLAMA" not in name} | {
            "HOME": str(folder),  # apart from any other installation
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": str(context_tokens),
            # This runner logs each token with its time, which no reply under /v1 reports.
            "OLLAMA_NEW_ENGINE": "1",
            "OLLAMA_DEBUG": "2",
        }

    def command(self):
        return [ollama_program(), "serve"]

    def start(self):
        super().start()
        recipe = self.folder / "Modelfile"
        recipe.write_text(f"FROM {model_file()}\nPARAMETER num_thread 1\nPARAMETER temperature 0\n")
        create = [ollama_program(), "create", "smollm2", "-f", recipe]
        subprocess.run(create, env=self.environment, capture_output=True, check=True)

    def served(self):
        """Only for requests that came one at a time."""
        return [self._served(lines) for lines in self.log.split('msg="loading cache slot"')[1:]]

    @staticmethod
    def _served(lines):
        prompt, cached = map(int, re.search(r"prompt=(\d+) used=(\d+)", lines).groups())
        times = [datetime.fromisoformat(time) for time in re.findall(r"time=(\S+) \S+ \S+ msg=decoded ", lines)]
        tpot_ms = (times[-1] - times[0]).total_seconds() * 1000 / (len(times) - 1) if len(times) > 1 else None
        return Served(prompt, len(times) + ("computeBatch: EOS" in lines), cached, tpot_ms)


class Nginx(Server):
    scheme = "https"

    def __init__(self, folder, upstream_url, certificate):
        super().__init__(folder)
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "nginx.pem")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            pid nginx.pid;
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                upstream model {{ server {upstream_url.removeprefix("http://")}; keepalive 32; }}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate nginx.pem;
                    ssl_certificate_key nginx.pem;
                    location / {{
                        proxy_pass http://model;
                        proxy_http_version 1.1;
                        proxy_set_header Connection "";
                        proxy_buffering off;
                    }}
                }}
            }}
        """)

    def command(self):
        return [tool("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


@contextlib.contextmanager
def loaded_llama(folder):
    with Llama(folder) as server:
        server.wait_for(lambda: "all slots are idle" in server.log)
        yield server


class Vllm(Server):
    """The project installs none, so the command that starts one comes from the environment."""

    COMMAND_VARIABLE = "PHASESCOPE_VLLM_COMMAND"
    start_s = 900

    def __init__(self, folder):
        super().__init__(folder)
        self.environment = dict(os.environ)

    def command(self):
        return [*shlex.split(os.environ[self.COMMAND_VARIABLE]), "--host", "127.0.0.1", "--port", str(self.port)]

    def start(self):
        super().start()
        self.wait_for(lambda: "Application startup complete" in self.log)

    def totals(self):
        """Each series of its metrics page, summed over its labels."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            page = connection.getresponse().read().decode()
        totals = Counter()
        for family in text_string_to_metric_families(page):
            for sample in family.samples:
                totals[sample.name.removeprefix("vllm:")] += sample.value
        return totals
