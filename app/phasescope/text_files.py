"""Turns the user's files into text, whatever their encoding, and whether or not they are gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from phasescope.errors import InputError

# Left to choose among all code pages, the library takes short Western text for Baltic or Central European.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_SAMPLE_BYTES = 4 * 2**20  # how much of a stream decides its encoding

# Text shrinks about 4 times under gzip, identical rows up to 400 times, and a run of one byte 1,000 times.
_MAX_EXPANSION = 500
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


def decode_text(raw: bytes, name: str) -> str:
    """A small file's bytes as text, with no byte-order mark and a newline for every kind of line end.

    Latin-1 can read any bytes, so a comment in some other code page does not keep a profile from opening.
    """
    return io.TextIOWrapper(io.BytesIO(raw), _encoding(raw, name, [*_ENCODINGS, "latin_1"])).read().lstrip("\ufeff")


@contextmanager
def open_text(path: str | Path, encoding: str | None = None) -> Iterator[TextIO]:
    """A file of any size as a stream of text. Opening or reading it raises InputError for any fault.

    Given the `encoding` of an earlier stream, it opens the same file again without the cost of detection.
    """
    encoding = encoding or _stream_encoding(Path(path))
    with _open_bytes(Path(path)) as stream:
        yield io.TextIOWrapper(stream, encoding, errors="replace")


def _stream_encoding(path: Path) -> str:
    with _open_bytes(path) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    for magic, kind in _OTHER_FORMATS.items():
        if sample.startswith(magic):
            raise InputError(f"{path} is {kind}.")
    if len(sample) == _SAMPLE_BYTES:
        sample = _whole_characters(sample)
    return _encoding(sample, str(path), _ENCODINGS)


def _encoding(raw: bytes, name: str, encodings: list[str]) -> str:
    # Prompts hold code and symbols, which the default threshold rejects as noise. They may also quote a charset.
    import charset_normalizer  # few runs need it, and every start would pay for it

    match = charset_normalizer.from_bytes(raw, cp_isolation=encodings, threshold=1, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if match.encoding in ("ascii", "utf_8"):
        return "utf_8_sig"  # ASCII so far may go on as UTF-8, and this codec drops a byte-order mark
    return match.encoding


def _whole_characters(sample: bytes) -> bytes:
    """The library rejects an encoding in which the sample's last character is cut in two."""
    for end in range(len(sample) - 4, len(sample) - 400, -4):
        inside_utf8 = 0x80 <= sample[end] <= 0xBF
        inside_utf16 = any(0xDC <= byte <= 0xDF for byte in sample[end : end + 2])
        if not inside_utf8 and not inside_utf16:
            return sample[:end]
    return sample


@contextmanager
def _open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Name a file: a folder or a pipe cannot be read twice.")
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        if file.peek().startswith(_GZIP_MAGIC):
            yield io.BufferedReader(_Gunzipped(file, path))
        else:
            yield file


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
        if self._unpacked_bytes > max(_HARMLESS_BYTES, _MAX_EXPANSION * self._packed.tell()):
            raise InputError(
                f"{self._path} unpacks to over {_MAX_EXPANSION} times its size, which is the limit for a gzip file. "
                "Real data does not shrink so far: check that this is the right file."
            )
        return size
