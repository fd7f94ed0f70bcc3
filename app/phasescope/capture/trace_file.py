"""The trace on disk. Each row is written at once and whole, so that the file can be played after a kill."""

import contextlib
from pathlib import Path

import msgspec

from phasescope.capture.conversations import Row
from phasescope.display import counted
from phasescope.errors import InputError


class TraceFile:
    """Once made it never raises: after a fault it keeps the whole rows, stops, and says why in `failure`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0
        self.estimated_rows = 0
        self.failure: str | None = None
        self._size = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb", buffering=0)
        except OSError as fault:
            raise InputError(f"--trace {path} cannot be written: {fault.strerror}. Choose another path.") from None

    def add(self, row: Row) -> None:
        if self.failure:
            return
        line = msgspec.json.encode(row) + b"\n"
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as fault:
            kept = counted(self.rows, "request")
            self.failure = f"The trace ends after {kept}, since {self.path} could not be written: {fault.strerror}."
            with contextlib.suppress(OSError):
                self._file.truncate(self._size)
            return
        self._size += len(line)
        self.rows += 1
        self.estimated_rows += bool(row.estimated)

    def close(self) -> None:
        """An empty file would only stand in the way of the next capture."""
        self._file.close()
        if not self.rows:
            self.path.unlink(missing_ok=True)
