"""The main process's end of a worker."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Protocol

from phasescope.display import plain
from phasescope.engine.pool import messages
from phasescope.engine.pool.messages import Answer, Command, Failed


class WorkerHandle(Protocol):
    def listen(self, on_answer: Callable[[Answer], None]) -> None:
        """Calls it from another thread. The last answer is always a Failed, when the worker is gone."""

    def tell(self, command: Command) -> None:
        """Never raises: a worker that is gone is reported to the listener."""

    def clock_offset_ns(self) -> int:
        """The worker's monotonic clock, less this process's."""

    def close(self) -> None: ...


class LocalWorker:
    """A child process. It starts at once, so that its imports overlap with the main process's own start."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - the dashboard owns the terminal
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "phasescope.engine.worker.main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._reader: threading.Thread | None = None

    def listen(self, on_answer: Callable[[Answer], None]) -> None:
        def read() -> None:
            assert self._process.stdout
            for frame in messages.read_frames(self._process.stdout):
                on_answer(messages.decode_answer(frame))
            on_answer(Failed(self._cause_of_death()))

        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()

    def _cause_of_death(self) -> str:
        if (status := self._process.wait()) < 0:
            return f"it was ended by {signal.Signals(-status).name}"
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return plain(last_words) or f"it exited with status {status}"

    def tell(self, command: Command) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            messages.write_frame(self._process.stdin, messages.encode(command))

    def clock_offset_ns(self) -> int:
        return 0

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._reader:
            self._reader.join()
        for file in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                file and file.close()
