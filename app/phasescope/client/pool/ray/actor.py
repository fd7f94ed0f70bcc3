"""What runs on a Ray node."""

import queue
import threading
import time

from phasescope.client.pool import messages
from phasescope.client.pool.local import LocalWorker
from phasescope.client.pool.messages import Answer, Failed

_LONGEST_POLL_S = 1
_ABANDONED_AFTER_S = 20


class WorkerActor:
    """The worker is the actor's child, so that Ray's threads neither hold its GIL nor count as its CPU.
    It ends when its pipe closes, so with the actor."""

    def __init__(self) -> None:
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._polled = threading.Event()
        self._worker = LocalWorker()
        self._worker.listen(self._answers.put)
        threading.Thread(target=self._end_when_abandoned, daemon=True).start()

    def clock_ns(self) -> int:
        return time.monotonic_ns()

    def tell(self, frame: bytes) -> None:
        self._worker.tell(messages.decode_command(frame))

    def answers(self) -> list[bytes]:
        self._polled.set()
        try:
            answers = [self._answers.get(timeout=_LONGEST_POLL_S)]
        except queue.Empty:
            return []
        answers += [self._answers.get() for _ in range(self._answers.qsize())]
        return [messages.encode(answer) for answer in answers]

    def _end_when_abandoned(self) -> None:
        """A node that is cut off from the main process may still reach the server, and Ray is slow to notice."""
        self._polled.wait()
        while self._polled.wait(_ABANDONED_AFTER_S):
            self._polled.clear()
        self._answers.put(Failed(f"it heard nothing from the main process for {_ABANDONED_AFTER_S} s"))
        self._worker.close()
