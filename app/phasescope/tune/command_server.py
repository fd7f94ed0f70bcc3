"""A server that phasescope starts from the user's command, for one trial."""

import contextlib
import http.client
import json
import os
import re
import select
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from phasescope.display import clock, plain
from phasescope.errors import EngineError, InputError, ServerError
from phasescope.host import users_environment
from phasescope.profile.model import Target
from phasescope.session.target import Server
from phasescope.tune.command import PORT, ServerCommand
from phasescope.wire.secrets import redact

LOOPBACK = "127.0.0.1"

_LOOK_EVERY_S = 0.25
_ANSWER_TIMEOUT_S = 5  # SGLang generates a token for /health, and looks for it once a second
_PORT_RELEASE_S = 30  # a container may hold its port for a while after its client has gone
_HUNG_GRACE_S = 10  # a server that hangs may wait for its own requests for ever
_KEPT_LOG_BYTES = 2**18
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def refuse_used_port(origin: str) -> None:
    """Or the load would go to another server than the one that was started."""
    if _takes_connections(origin):
        raise InputError(
            f"{urlsplit(origin).netloc} is in use. Stop that server, or write --port {{port}} in --serve and give no "
            "address, so that phasescope picks a free port."
        )


class CommandServer(Server):
    """After `running`, it has the server's log and how it ended."""

    def __init__(
        self,
        command: ServerCommand,
        origin: str | None,
        patience_s: float,
        folder: Path,
        secrets: tuple[str, ...],
        on_wait: Callable[[str], None],
    ) -> None:
        """With no origin, the server gets a free port on loopback. Its log is kept in `folder` while it runs."""
        self.start_s: float | None = None  # how long it took to be ready
        self.hang: str | None = None  # why it was given up
        self.log = ""  # its end, without secrets
        self.ending: str | None = None  # if it ended by itself
        self._origin = origin or f"http://{LOOPBACK}:{_free_port()}"
        self._command = command.with_values({PORT: _address(self._origin)[1]})
        self.patience_s = patience_s
        self._folder = folder
        self._secrets = secrets
        self._on_wait = on_wait
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._aborted = threading.Event()
        self._hurried = threading.Event()

    @contextlib.contextmanager
    def running(self, target: Target) -> Iterator[Target]:
        # A file, since an unread pipe would fill and stall the server.
        with tempfile.TemporaryFile(dir=self._folder) as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-I", Path(__file__).with_name("supervisor.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C must not fail the requests in flight
            )
            assert supervisor.stdin and supervisor.stdout
            try:
                supervisor.stdin.write(json.dumps(self._order()).encode() + b"\n")
                supervisor.stdin.flush()
                self._supervisor = supervisor
                self._wait_until_ready(log.fileno())
                yield replace(target, url=target.url or self._origin)
            finally:
                supervisor.stdin.close()
                self.ending = supervisor.stdout.read().decode().strip() or None
                supervisor.stdout.close()
                supervisor.wait()
                self.log = self._end_of(log.fileno(), _KEPT_LOG_BYTES)
                self._wait_until_gone(supervisor)

    def abort(self) -> None:
        """From any thread. Whatever waits for the server then fails."""
        self._aborted.set()
        if self._supervisor and self._supervisor.stdin:
            self._supervisor.stdin.close()

    def hurry(self) -> None:
        """From any thread, once it has been told to end. It is killed."""
        self._hurried.set()
        if self._supervisor:
            self._supervisor.send_signal(signal.SIGUSR1)

    def give_up(self, reason: str) -> None:
        """From any thread."""
        self.hang = f"{reason} If it only needs more time, give a longer --start-timeout."
        self.abort()
        timer = threading.Timer(_HUNG_GRACE_S, self.hurry)
        timer.daemon = True
        timer.start()

    @property
    def has_ended(self) -> bool:
        assert self._supervisor and self._supervisor.stdout
        return bool(select.select([self._supervisor.stdout], [], [], 0)[0])

    def _order(self) -> dict[str, object]:
        """The fields of the supervisor's `_Order`."""
        command = self._command
        launcher = command.launcher
        label = f"phasescope={uuid.uuid4().hex}"
        return {
            "words": launcher.unattended(command.words, label),
            "environment": users_environment() | command.environment,
            "sudo": None if launcher.sudo is None else command.words[launcher.sudo],
            "engine": launcher.engine,
            "label": label,
        }

    def _wait_until_ready(self, log: int) -> None:
        began_s = time.monotonic()
        while not _is_ready(self._origin):
            if self._aborted.wait(_LOOK_EVERY_S) or self.has_ended:
                raise ServerError("It never took a request.")
            if time.monotonic() - began_s > self.patience_s:
                self.give_up(f"The server was not ready at {self._origin} within {clock(self.patience_s)}.")
            self._on_wait(plain(self._end_of(log, 2**12).rpartition("\n")[2], 200))
        self.start_s = time.monotonic() - began_s

    def _end_of(self, log: int, size: int) -> str:
        start = max(0, os.fstat(log).st_size - size)
        text = _COLOUR.sub("", os.pread(log, size, start).decode(errors="replace"))
        lines = redact(text, self._secrets).splitlines()[bool(start) :]  # a cut line could hold half a secret
        return "\n".join(line for line in lines if line.strip())

    def _wait_until_gone(self, supervisor: subprocess.Popen[bytes]) -> None:
        """The next server would share the GPU with this one."""
        deadline_s = time.monotonic() + _PORT_RELEASE_S
        while _takes_connections(self._origin) and time.monotonic() < deadline_s:
            if self._hurried.is_set() and not self.hang:
                return
            time.sleep(_LOOK_EVERY_S)
        if supervisor.returncode == 1 or _takes_connections(self._origin):
            raise EngineError(
                f"The server at {self._origin} could not be stopped. Stop it yourself, and give the same command to go "
                "on. It must run in the foreground, and any sudo or `docker run` must be in --serve, not in a script."
            )


def _address(origin: str) -> tuple[str, int]:
    url = urlsplit(origin)
    return url.hostname or LOOPBACK, url.port or (443 if url.scheme == "https" else 80)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        port: int = listener.getsockname()[1]
    return port


def _takes_connections(origin: str) -> bool:
    try:
        socket.create_connection(_address(origin), _ANSWER_TIMEOUT_S).close()
    except OSError:
        return False
    return True


def _is_ready(origin: str) -> bool:
    """A server that is still loading answers 503, and one without this page 404. The request holds no key."""
    connection = http.client.HTTPConnection(*_address(origin), timeout=_ANSWER_TIMEOUT_S)
    if origin.startswith("https"):
        trusting = ssl.create_default_context()
        trusting.check_hostname = False
        trusting.verify_mode = ssl.CERT_NONE  # the preflight checks the certificate, and can say what is wrong with it
        connection = http.client.HTTPSConnection(*_address(origin), timeout=_ANSWER_TIMEOUT_S, context=trusting)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status < http.client.INTERNAL_SERVER_ERROR
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
