"""Reads a recording as far as it is whole.

Opening checks every chunk against its checksum, in order, and stops at the first that is missing or fails. If the
recording then has no end and SQLite's journal shows an interrupted commit, it is read from a rolled-back copy instead.
"""

import json
import sqlite3
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from phasescope.batch import Batch
from phasescope.display import clock
from phasescope.errors import InputError
from phasescope.events import Due, Event, Finished, Notice, RunInfo
from phasescope.sources.recording.codec import PAGE_BYTES, Fingerprint, checksum, decode_batch, decode_info
from phasescope.sources.recording.database import check_header, connect, damaged, rolled_back_copy
from phasescope.sources.recording.vetting import (
    MAX_CHANGES_OF_LOAD,
    MAX_INFO_BYTES,
    count_levels,
    longest_run_us,
    plain_fields,
    vet,
    vet_info,
)

BATCH_ROWS = 200_000  # large enough that the fold's fixed costs vanish, and only 5 MB
_ROWS_AN_EVENT = 8  # an event takes about the memory of this many output rows
_FIXED_PAGES = 3  # the schema's, and the first of each table
_MAX_BYTES_A_CONTENT_BYTE = 3  # pages are at least half full, and the index is small


class Recording:
    """Use it from one thread at a time."""

    def __init__(self, path: Path, copy: TemporaryDirectory[str] | None = None) -> None:
        """`copy` is a folder with a rolled-back copy of the file, to read in its place and then delete."""
        self.path = path
        self._copy = copy
        self._file = Path(copy.name, path.name) if copy else path
        self._content_bytes = 0  # of all that passed its checksum
        self.fingerprint = Fingerprint()
        self._hit_damage = False
        self._counted: set[int] = set()  # the chunks whose changes of load have been counted
        self._changes_of_load = 0
        try:
            self._database = connect(self._file)
        except (sqlite3.Error, UnicodeError) as error:
            raise damaged(path, error) from None
        try:
            self.info = self._read_info()
            self._untils_us = self._whole_chunks()
            self.length_us = 0
            self.cut_off = True
            if self._untils_us:
                self.length_us = self._untils_us[-1]
                self.cut_off = not self._holds(Finished, len(self._untils_us) - 1)
            if self.cut_off:
                self._refuse_if_all_requests_are_hidden()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()
        if self._copy:
            self._copy.cleanup()

    def batches(self, from_us: int = 0, to_us: int | None = None, rows: int = BATCH_ROWS) -> Iterator[Batch]:
        """What happened from `from_us` to `to_us`, both included, in batches of about `rows` output events."""
        if to_us is None or to_us > self.length_us:
            to_us = self.length_us
        pending = []
        size = 0
        for batch in self._chunks(from_us, to_us):
            pending.append(batch)
            size += len(batch.outputs) + _ROWS_AN_EVENT * (1 + len(batch.events))
            if size >= rows:
                yield Batch.joined(pending)
                pending = []
                size = 0
        if pending:
            yield Batch.joined(pending)

    def _chunks(self, from_us: int, to_us: int) -> Iterator[Batch]:
        if from_us > to_us:
            return
        first = bisect_left(self._untils_us, from_us)
        for index in range(first, len(self._untils_us)):
            batch = self._chunk(index)
            if index == first and from_us > 0:
                batch = batch.split(from_us - 1)[1]
            if batch.watermark_us > to_us:
                yield batch.split(to_us)[0]
                return
            yield batch
        if self.cut_off:
            end: list[Event] = [Notice(self.length_us, "cut_off", self._why_cut_off()), Finished(self.length_us)]
            yield Batch(self.length_us, end)

    def _why_cut_off(self) -> str:
        cause = "the run was killed or is still going, or the file was copied in part"
        if self._has_unreadable_rest():
            cause = "the rest of the file is damaged or missing"
        return (
            f"The recording ends early, at {clock(self.length_us / 1e6)}: {cause}. "
            "The requests that were in flight count as cancelled."
        )

    def _has_unreadable_rest(self) -> bool:
        """Damage may also make a table look shorter than it is, which only the size of the file gives away."""
        explained_bytes = _FIXED_PAGES * PAGE_BYTES + _MAX_BYTES_A_CONTENT_BYTE * self._content_bytes
        return self._hit_damage or self._file_bytes > explained_bytes

    def _refuse_if_all_requests_are_hidden(self) -> None:
        """Such a file would pass for a run in which nothing was sent."""
        if not self._has_unreadable_rest():
            return
        if not any(self._holds(Due, index) for index in range(len(self._untils_us))):
            raise InputError(
                f"{self.path} is a damaged or cut-off recording: none of its requests can be read. Copy it again from "
                f"where it was made, together with {self.path.name}-journal if the run was killed."
            )

    def _holds(self, kind: type[Event], index: int) -> bool:
        return any(type(event) is kind for event in self._chunk(index).events)

    def _read_info(self) -> RunInfo:
        try:
            text, crc = self._database.execute("SELECT CAST(info AS BLOB), crc FROM run LIMIT 1").fetchone()
            if checksum(text) != crc:
                raise ValueError("the run's description fails its checksum")
            if len(text) > MAX_INFO_BYTES:
                raise ValueError(f"the run's description is over {MAX_INFO_BYTES // 2**20} MiB")
            info = decode_info(plain_fields(json.loads(text)))
            vet_info(info)
        except (sqlite3.Error, ValueError, TypeError, RecursionError) as error:
            raise damaged(self.path, error) from None
        self._content_bytes += len(text)
        self.fingerprint.add(text)
        return info

    def _whole_chunks(self) -> "array[int]":
        """The time up to which each reaches."""
        self._file_bytes = self._file.stat().st_size  # first, since the run may still be adding to it
        untils_us = array("q")
        # One query a row: a cursor reads ahead, and would lose the last whole row with the first broken one.
        for index in count():
            try:
                row = self._row(index)
                if row is None:
                    break
                until_us, crc, data = row
                whole = checksum(data, until_us) == crc
            except (sqlite3.Error, TypeError, AttributeError):
                whole = False
            if not whole or (untils_us and until_us < untils_us[-1]):
                self._hit_damage = True
                break
            untils_us.append(until_us)
            self._content_bytes += len(data)
            self.fingerprint.add(data, until_us)
        return untils_us

    def _row(self, index: int) -> tuple[int, int, bytes] | None:
        query = "SELECT until_us, crc, data FROM chunk WHERE id = ?"
        row: tuple[int, int, bytes] | None = self._database.execute(query, (index + 1,)).fetchone()
        return row

    def _chunk(self, index: int) -> Batch:
        try:
            row = self._row(index)
            if row is None:
                raise ValueError("it changed while it was being read")
            batch = decode_batch(row[2], self._untils_us[index])
            if index not in self._counted:
                self._counted.add(index)
                self._changes_of_load += count_levels(batch)
            if self._changes_of_load > MAX_CHANGES_OF_LOAD:
                raise ValueError(f"over {MAX_CHANGES_OF_LOAD:,} changes of load")
            vet(batch, longest_run_us(len(self._untils_us)))
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise damaged(self.path, error) from None
        return batch


def open_recording(path: Path) -> Recording:
    """Raises InputError for a file that is no recording, or of which nothing can be read."""
    check_header(path)
    try:
        as_it_is = Recording(path)
    except InputError:
        rolled_back = _rolled_back(path)
        if rolled_back is None:
            raise
        return rolled_back
    if not as_it_is.cut_off:
        return as_it_is
    rolled_back = _rolled_back(path)
    if rolled_back is None:
        return as_it_is
    # The journal may be left from another file of this name, so it has to prove that it loses nothing.
    if rolled_back.length_us < as_it_is.length_us:
        rolled_back.close()
        return as_it_is
    as_it_is.close()
    return rolled_back


def _rolled_back(path: Path) -> Recording | None:
    copy = rolled_back_copy(path)
    if copy is None:
        return None
    try:
        return Recording(path, copy)
    except InputError:
        copy.cleanup()
        return None
