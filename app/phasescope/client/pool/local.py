"""What the pool needs of any worker, and a worker that is a child of this process."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any, Protocol

from phasescope.client.pool import messages
from phasescope.client.pool.messages import Answer, Command, Failed
from phasescope.display import plain


class WorkerHandle(Protocol):
    def listen(self, on_answer: Callable[[Answer], None]) -> None:
        """Calls it from another thread. The last answer is always a Failed, when the worker is gone."""

    def tell(self, command: Command) -> None:
        """Never raises: a worker that is gone is reported to the listener."""

    def clock_offset_ns(self) -> int:
        """The worker's monotonic clock, less this process's."""

    def close(self) -> None: ...


class PipedChild:
    """A module run as a child process, with frames on its standard input and output."""

    def __init__(self, module: str, *arguments: str, **popen_options: Any) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - a file, since the dashboard owns the terminal
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],  # -P: import nothing from the current folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                **popen_options,
            )
        except OSError:
            self._log.close()
            raise
        assert self._process.stdout
        self.frames = messages.read_frames(self._process.stdout)
        self._reader: threading.Thread | None = None

    def read_in_background(self, read: Callable[[], None]) -> None:
        """`read` takes the frames, and returns when they end."""
        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()

    def send(self, frame: bytes) -> None:
        """Never raises: that the child is gone shows where its frames end."""
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            messages.write_frame(self._process.stdin, frame)

    def wait(self) -> tuple[int, str]:
        """Its exit status, and what it wrote to standard error."""
        status = self._process.wait()
        self._log.seek(0)
        return status, self._log.read().decode(errors="replace")

    def cause_of_death(self) -> str:
        status, errors = self.wait()
        if status < 0:
            return f"it was ended by {signal.Signals(-status).name}"
        last_line = errors.strip().rpartition("\n")[2]
        return plain(last_line) or f"it exited with status {status}"

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._reader:
            self._reader.join()
        for file in (self._process.stdin, self._process.stdout, self._log):
            if file:
                with contextlib.suppress(OSError):
                    file.close()


class LocalWorker:
    """It starts at once, so that its imports overlap with the main process's own start."""

    def __init__(self) -> None:
        self._child = PipedChild("phasescope.client.worker")

    def listen(self, on_answer: Callable[[Answer], None]) -> None:
        def read() -> None:
            for frame in self._child.frames:
                on_answer(messages.decode_answer(frame))
            on_answer(Failed(self._child.cause_of_death()))

        self._child.read_in_background(read)

    def tell(self, command: Command) -> None:
        self._child.send(messages.encode(command))

    def clock_offset_ns(self) -> int:
        return 0

    def close(self) -> None:
        self._child.close()
