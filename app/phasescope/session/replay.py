"""Plays a recording through the same fold as a live run, on a thread of its own.

A key only changes the wanted position, speed or view. Four times a second the thread folds up to the wanted position
and publishes a snapshot. It spends the rest of each frame reading ahead and saving checkpoints, so that a seek, in
either direction, restores the nearest checkpoint and folds only the rest.
"""

import threading
import time
from pathlib import Path
from typing import Self

from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.live.builder import Baseline
from phasescope.analysis.live.snapshot import RECENT_S, Snapshot, ViewOptions
from phasescope.errors import InputError
from phasescope.session.control import Position, Status
from phasescope.sources.checkpoints import Checkpoints
from phasescope.sources.source import blaming, open_source

_FRAME_S = 0.25


class Replay:
    """A Player, which starts on entering it. Commands only change what is wanted; the thread catches up."""

    def __init__(self, path: Path, baseline: Baseline | None = None) -> None:
        self._path = path
        self._baseline = baseline
        self._source = open_source(path)
        self._recording = self._source.events("A replay")
        self._thread = threading.Thread(target=self._run, name="replay", daemon=True)
        self._failure: str | None = None

        self._lock = threading.Lock()  # guards what is wanted
        self._commanded = threading.Event()
        self._view_options = ViewOptions()
        self._speed = 1.0
        self._paused = True
        self._anchor_us = 0  # the position at the last command
        self._anchored_at = time.monotonic()
        self._jumps = 0  # levels to skip, backwards if negative
        self._closing = False

        try:
            with blaming(path):
                self._checkpoints = Checkpoints(self._recording)
                self._restore(0)
                self._show(0, self._view_options)
        except InputError:
            self._recording.close()
            raise

    def __enter__(self) -> Self:
        self.play(paused=False, speed=self._speed)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._commanded.set()
        self._thread.join()
        self._recording.close()

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def status(self) -> Status:
        return Status(self._path, over=self._snapshot.finished or self._failure is not None, failure=self._failure)

    def position(self) -> Position:
        with self._lock:
            at_us = self._wanted_us()
            length_us = self._recording.length_us
            return Position(at_us / SECOND_US, length_us / SECOND_US, self._speed, self._paused or at_us == length_us)

    def look(self, view_options: ViewOptions) -> None:
        self._view_options = view_options
        self._commanded.set()

    def play(self, *, paused: bool, speed: float) -> None:
        with self._lock:
            self._move_to(self._wanted_us())
            self._paused = paused
            self._speed = speed

    def seek(self, at_s: float) -> None:
        with self._lock:
            self._paused |= self._wanted_us() == self._recording.length_us
            self._jumps = 0
            self._move_to(round(min(max(0, at_s * SECOND_US), self._recording.length_us)))

    def jump(self, levels: int) -> None:
        """It pauses there, or the level's figures would give way to the next one's at once."""
        with self._lock:
            self._move_to(self._wanted_us())
            self._paused = True
            self._jumps += levels

    def _move_to(self, at_us: int) -> None:
        self._anchor_us = at_us
        self._anchored_at = time.monotonic()
        self._commanded.set()

    def _wanted_us(self) -> int:
        if self._paused:
            return self._anchor_us
        played_s = (time.monotonic() - self._anchored_at) * self._speed
        return min(self._anchor_us + round(played_s * SECOND_US), self._recording.length_us)

    def _run(self) -> None:
        try:
            with blaming(self._path):
                while not self._closing:
                    self._frame()
        except InputError as error:
            with self._lock:
                self._move_to(self._folded_us)
                self._paused = True
                self._failure = str(error)

    def _frame(self) -> None:
        self._commanded.clear()
        next_frame_at = time.monotonic() + _FRAME_S
        checkpoints = self._checkpoints
        with self._lock:
            self._land_jump()
            at_us = self._wanted_us()
            view_options = self._view_options
            jump_pending = self._jumps != 0
        if not checkpoints.complete and (jump_pending or at_us > checkpoints.reach_us):
            checkpoints.extend()  # and look at the commands again, so that a far seek can be changed
            return
        if (at_us, view_options) != self._shown:
            self._show(at_us, view_options)
        while not checkpoints.complete and not self._commanded.is_set() and time.monotonic() < next_frame_at:
            checkpoints.extend()
        self._commanded.wait(max(0, next_frame_at - time.monotonic()))

    def _land_jump(self) -> None:
        """Turns a jump into a time, once enough of the recording has been read to know it."""
        checkpoints = self._checkpoints
        at_us = self._anchor_us
        if not self._jumps or (at_us > checkpoints.reach_us and not checkpoints.complete):
            return
        ends_us = checkpoints.level_ends_us()
        if self._jumps < 0:
            stops_us = [*(end_us for end_us in reversed(ends_us) if end_us < at_us), 0]
        else:
            stops_us = [end_us for end_us in ends_us if end_us > at_us]
            if len(stops_us) < self._jumps and not checkpoints.complete:
                return
            stops_us.append(self._recording.length_us)
        self._move_to(stops_us[min(abs(self._jumps), len(stops_us)) - 1])
        self._jumps = 0

    def _restore(self, at_us: int) -> None:
        self._fold, self._folded_us = self._checkpoints.restore(at_us)
        self._restored_us = self._folded_us
        self._snapshots = self._source.builder(self._fold, self._baseline)

    def _show(self, at_us: int, view_options: ViewOptions) -> None:
        # A saved state has no counters of the last seconds, so for those the fold must begin before them.
        from_us = max(-1, at_us - (RECENT_S + 1) * SECOND_US) if view_options.recent else at_us
        if self._restored_us > from_us or not self._checkpoints.before(from_us) <= self._folded_us <= at_us:
            self._restore(from_us)
        for batch in self._recording.batches(self._folded_us + 1, at_us):
            self._fold.add(batch, unread_until_us=at_us)
        self._folded_us = at_us
        self._snapshot = self._snapshots.snapshot(view_options)
        self._shown = (at_us, view_options)
