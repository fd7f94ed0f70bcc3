"""Turns the user's files into text, whatever their encoding, and whether or not they are gzipped."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from phasescope.errors import InputError

# Unicode, and the code pages in which Windows saves text.
_ENCODINGS = "ascii utf_8 utf_16 utf_16_le utf_16_be utf_32 utf_32_le utf_32_be cp874 cp932 gb18030 cp949 cp950".split()  # noqa: SIM905
_ENCODINGS += [f"cp{page}" for page in range(1250, 1258)]
# A short text fits many encodings, so the usual ones may look this much noisier to the library and still win.
_ALLOWED_NOISE = {"ascii": 3, "utf_8": 3, "cp1252": 0.5}
_SAMPLE_BYTES = 4 * 2**20  # how much of a stream decides its encoding
# A character that is cut in two rules its encoding out, so a sample ends at a separator, outside any surrogate.
_WHOLE_CHARACTERS = re.compile(rb'.*[\n ",](?=[^\xd8-\xdf])', re.DOTALL)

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


def encoding_of(raw: bytes, name: str) -> str:
    import charset_normalizer  # few runs need it, and every start would pay for it

    # Prompts hold code and symbols, which any threshold rejects as noise. They may also quote a charset.
    matches = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    noise = {
        encoding: match.chaos - _ALLOWED_NOISE.get(encoding, 0)
        for match in matches
        for encoding in match.could_be_from_charset
    }
    if not noise:
        raise InputError(f"{name} is not text. Save it as UTF-8.")
    return min(noise, key=noise.__getitem__).replace("ascii", "utf_8")  # ASCII so far may go on as UTF-8


def is_certain(encoding: str) -> bool:
    """Text in another encoding is hardly ever valid UTF-8, and the other two begin with a byte-order mark."""
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")


@contextmanager
def open_text(path: str | Path, encoding: str = "") -> Iterator[TextIO]:
    """A file of any size as a stream of text. Opening or reading it raises InputError for any fault."""
    with _open_bytes(Path(path)) as stream:
        encoding = encoding or encoding_of(_sample(Path(path)), str(path))
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError as error:
            fault = f"{path} is not all in {encoding}"
            if isinstance(error, UnicodeDecodeError):
                fault += f" (near {repr(error.object[max(0, error.start - 8) : error.end + 8])[1:]})"
            raise InputError(f"{fault}. Name its encoding, as in --encoding cp1252, or save it as UTF-8.") from None


def _sample(path: Path) -> bytes:
    with _open_bytes(path) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    for magic, kind in _OTHER_FORMATS.items():
        if sample.startswith(magic):
            raise InputError(f"{path} is {kind}.")
    if len(sample) == _SAMPLE_BYTES and (whole := _WHOLE_CHARACTERS.match(sample)):
        return whole[0] + bytes(-whole.end() % 4)  # the rest of its last character, in UTF-16 or UTF-32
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
