"""Writes a run to a new SQLite file while it goes on."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from phasescope.batch import Batch
from phasescope.display import clock
from phasescope.errors import InputError
from phasescope.events import Finished, RunInfo
from phasescope.sources.recording.codec import (
    APPLICATION_ID,
    FORMAT_VERSION,
    MAX_CHUNK_EVENTS,
    MAX_CHUNK_OUTPUTS,
    PAGE_BYTES,
    TABLES,
    Fingerprint,
    checksum,
    encode_batch,
    encode_info,
)

_COMMIT_EVERY_US = 500_000  # the most that a kill loses
_SPLIT_AT_SHARE = 0.25  # of the reader's limits on a chunk, which keeps it within the limit on bytes too

_SETTINGS = (
    f"PRAGMA page_size = {PAGE_BYTES}",
    # A rollback journal, which is deleted at the end. A write-ahead log would keep committed events in a second
    # file, and they would be lost to anyone who copies the recording alone.
    "PRAGMA journal_mode = DELETE",
    "PRAGMA locking_mode = EXCLUSIVE",  # or another program that reads the file could make a commit fail
    "PRAGMA synchronous = OFF",  # waiting for the disk would hold up the run
    "PRAGMA cache_size = 32",  # pages; rows are only appended
)


class Recorder:
    """Once made it never raises: after a fault it keeps what is whole, stops, and says why in `failure`."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path = path
        self.failure: str | None = None
        self._pending: list[Batch] = []
        self._written_us: int | None = None
        self.fingerprint = Fingerprint()
        self.fingerprint.add(encode_info(info).encode())
        self._database: sqlite3.Connection | None = _create(path, encode_info(info))

    def add(self, batch: Batch) -> None:
        """The batch that holds `Finished` is the last one."""
        if self._database is None:
            return
        for event in batch.events:
            if type(event) is Finished:
                self._pending.append(Batch(event.at_us, batch.events, batch.outputs))
                self.close()
                return
        self._pending.append(batch)
        if self._written_us is None or batch.watermark_us - self._written_us >= _COMMIT_EVERY_US:
            self._commit()

    def close(self) -> None:
        self._commit()
        self._stop()

    def _commit(self) -> None:
        if self._database is None or not self._pending:
            return
        batch = Batch.joined(self._pending)
        self._pending = []
        try:
            for piece in _within_limits(batch):
                until_us = int(piece.watermark_us)
                data = encode_batch(piece)
                row = (until_us, checksum(data, until_us), data)
                self._database.execute("INSERT INTO chunk VALUES (NULL, ?, ?, ?)", row)
                self._written_us = until_us
                self.fingerprint.add(data, until_us)
        except Exception as error:  # whatever it is, the run matters more than its recording
            self.failure = (
                f"The recording {self.path} stops at {clock((self._written_us or 0) / 1e6)}: {error}. "
                "The run's own figures are complete. Free some space, or use --record on another disk."
            )
            self._stop()

    def _stop(self) -> None:
        if self._database is not None:
            with suppress(sqlite3.Error):
                self._database.close()
            self._database = None


def _within_limits(batch: Batch) -> Iterator[Batch]:
    """The batch, halved in time until each piece is small enough for a reader to accept."""
    share_of_limit = max(len(batch.outputs) / MAX_CHUNK_OUTPUTS, len(batch.events) / MAX_CHUNK_EVENTS)
    if share_of_limit <= _SPLIT_AT_SHARE:
        yield batch
        return
    event_times_us = np.array([event.at_us for event in batch.events], np.int64)
    times_us = np.concatenate([event_times_us, batch.outputs.at_us])
    first_us = int(times_us.min())
    last_us = int(times_us.max())
    if first_us == last_us:
        yield batch
        return
    for half in batch.split((first_us + last_us) // 2):
        yield from _within_limits(half)


def _create(path: Path, info: str) -> sqlite3.Connection:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise InputError(f"{path} exists, and a recording never overwrites a file. Choose another name.") from None
    except OSError as error:
        raise _cannot_record(path, error.strerror) from None
    database = None
    try:
        database = sqlite3.connect(path.absolute(), isolation_level=None, check_same_thread=False)
        marks = (f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {FORMAT_VERSION}")
        for statement in (*_SETTINGS, "BEGIN", *marks, *TABLES):
            database.execute(statement)
        database.execute("INSERT INTO run VALUES (?, ?)", (info, checksum(info.encode())))
        database.execute("COMMIT")
    except sqlite3.Error as error:
        if database:
            database.close()
        path.unlink(missing_ok=True)
        raise _cannot_record(path, str(error)) from None
    return database


def _cannot_record(path: Path, cause: str | None) -> InputError:
    return InputError(f"Cannot record to {path}: {cause}. Choose another place with --record, or use --no-record.")
