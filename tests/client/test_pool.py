"""The pool, with workers that answer as they are scripted."""

import asyncio
import time

from phasescope.client.pool.messages import Failed, Ready, Report, Setup, Start, Stop
from phasescope.client.pool.pool import WorkerPool
from phasescope.events import Finished, LevelBegan
from phasescope.pacing.drive import Drive
from phasescope.profile.model import Setting, Stage

SETUP = Setup(None, None, None, None, 0)
FIRST_LEVEL = LevelBegan(0, Stage(Setting(1)))
DRIVE = Drive(0, 0, Setting(1), 0, None, None)


class EagerWorker:
    """It has a tenth of a second to report as soon as it is started, as if the main process had then paused."""

    origin_ns = None

    def listen(self, on_answer):
        self.answer = on_answer

    def tell(self, command):
        match command:
            case Setup():
                self.answer(Ready(True))
            case Start():
                self.origin_ns = command.origin_ns
                self.answer(Report(100_000, [], b""))
            case Stop():
                self.answer(Report(200_000, [], b"", last=True))

    def clock_offset_ns(self):
        return 0


async def test_a_pause_after_the_workers_start_is_no_part_of_the_run():
    worker = EagerWorker()
    batches = []
    pool = WorkerPool([worker], batches.append, None)
    await pool.set_up(SETUP)
    await asyncio.sleep(0.01)
    assert pool.now_us() == 0
    paused_until_ns = time.monotonic_ns()
    pool.insert(FIRST_LEVEL)
    pool.drive(DRIVE)
    await pool.stop()
    assert worker.origin_ns >= paused_until_ns
    assert [event for batch in batches for event in batch.events] == [FIRST_LEVEL, Finished(200_000)]


async def test_a_worker_that_dies_before_the_first_level_is_reported():
    worker = EagerWorker()
    deaths = []
    pool = WorkerPool([worker], lambda batch: None, lambda *death: deaths.append(death))
    await pool.set_up(SETUP)
    worker.answer(Failed("it was ended by SIGKILL"))
    worker.tell = lambda command: None
    await asyncio.sleep(0)
    pool.drive(DRIVE)
    await asyncio.sleep(0)
    assert deaths == [(0, "it was ended by SIGKILL", 0)]
