"""Opens the user's text files as bytes, gzipped or not, and names the formats that are no text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from phasescope.errors import InputError

# Text shrinks about 4 times under gzip, identical rows up to 400 times, and a run of one byte 1,000 times.
MAX_EXPANSION = 500
_HARMLESS_BYTES = 4 * 2**20  # so little may expand at any ratio

_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save or unpack it as CSV or JSON",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    _GZIP_MAGIC: "compressed with gzip twice. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"\xfd7zXZ\x00": "compressed with xz. Unpack it first",
    b"BZh91AY&SY": "compressed with bzip2. Unpack it first",
    b"PAR1": "a Parquet file. Export it as JSON Lines",
    b"SQLite format 3": "a database. To use a recording as a trace, export it with `phasescope report --csv`",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}


def head_of(path: Path, size: int) -> bytes:
    """Empty for what is no readable file. A pipe would lose what is read."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Opening or reading it raises InputError for any fault."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Name a file: a folder or a pipe cannot be read twice.")
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        stream: io.BufferedReader[Any] = file
        if file.peek().startswith(_GZIP_MAGIC):
            stream = io.BufferedReader(_Gunzipped(file, path))
        for magic, kind in _OTHER_FORMATS.items():
            if stream.peek().startswith(magic):
                raise InputError(f"{path} is {kind}.")
        yield stream


class _Gunzipped(io.RawIOBase):
    """Unpacks a gzip file as it is read, and refuses one that is damaged or a compression bomb."""

    def __init__(self, packed: BinaryIO, path: Path) -> None:
        self._packed = packed
        self._path = path
        self._unpacked = gzip.GzipFile(fileobj=packed, mode="rb")
        self._unpacked_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._unpacked.readinto1(buffer)
        except EOFError:
            raise InputError(f"{self._path} is a gzip file that is cut off. Copy or download it again.") from None
        except (OSError, zlib.error):
            raise InputError(f"{self._path} is a damaged gzip file. Copy or download it again.") from None
        self._unpacked_bytes += size
        if self._unpacked_bytes > max(_HARMLESS_BYTES, MAX_EXPANSION * self._packed.tell()):
            raise InputError(
                f"{self._path} unpacks to over {MAX_EXPANSION} times its size, which is the limit for a gzip file. "
                "Real data does not shrink so far: check that this is the right file."
            )
        return size
