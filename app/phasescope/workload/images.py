"""Images as data URLs: generated ones that never repeat, and the files that a dataset names."""

import random
import struct
import zlib
from base64 import b64encode
from pathlib import Path

from phasescope.byte_files import head_of
from phasescope.workload.text import ImageSize

MAX_FILE_BYTES = 20 * 2**20  # more than hosted APIs take

_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_MEDIA_TYPES = {_PNG_MAGIC: "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_MAGIC_BYTES = 12
_TILE_PIXELS = 4  # tiles of this side compress to about the size of a photograph's JPEG
_PLAIN_ROW = b"\0"  # PNG's filter types
_SAME_AS_ROW_ABOVE = b"\2"


class ImageMaker:
    """PNG images of one size, made in microseconds.

    Compressing a whole image would make sends late. So all but the last row of pixels, random coloured tiles,
    is compressed and base64-encoded once. Each image then appends a last row of new random pixels. Servers
    key their caches by a hash of the whole image, so every one is a miss.
    """

    def __init__(self, size: ImageSize) -> None:
        width, height = size
        self._row_bytes = 3 * width
        self._rng = random.Random()
        compressor = zlib.compressobj(1)
        self._checksum = zlib.adler32(b"")
        compressed = []
        for top in range(0, height - 1, _TILE_PIXELS):
            rows = self._tile_rows(width, min(_TILE_PIXELS, height - 1 - top))
            self._checksum = zlib.adler32(rows, self._checksum)
            compressed.append(compressor.compress(rows))
        compressed.append(compressor.flush(zlib.Z_FULL_FLUSH))
        header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8-bit RGB
        start = _PNG_MAGIC + _chunk(b"IHDR", header) + _chunk(b"IDAT", b"".join(compressed))
        cut = len(start) - len(start) % 3  # base64 encodes three bytes at a time
        self._url_start = "data:image/png;base64," + b64encode(start[:cut]).decode()
        self._unencoded = start[cut:]

    def _tile_rows(self, width: int, rows: int) -> bytes:
        tiles = (self._rng.randbytes(3) * _TILE_PIXELS for _ in range(width // _TILE_PIXELS + 1))
        first = _PLAIN_ROW + b"".join(tiles)[: 3 * width]
        return first + (_SAME_AS_ROW_ABOVE + bytes(self._row_bytes)) * (rows - 1)

    def urls(self, count: int) -> list[str]:
        return [self._url() for _ in range(count)]

    def _url(self) -> str:
        row = _PLAIN_ROW + self._rng.randbytes(self._row_bytes)
        last_block = zlib.compress(row, level=0, wbits=-15)
        checksum = struct.pack(">I", zlib.adler32(row, self._checksum))
        end = self._unencoded + _chunk(b"IDAT", last_block + checksum) + _chunk(b"IEND", b"")
        return self._url_start + b64encode(end).decode()


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def data_url(image: bytes) -> str | None:
    """None unless the bytes are an image."""
    media_type = _media_type(image)
    return media_type and f"data:{media_type};base64,{b64encode(image).decode()}"


def is_image_file(path: Path) -> bool:
    """Judged by its content, so that a dataset from someone else cannot have any other file sent."""
    return _media_type(head_of(path, _MAGIC_BYTES)) is not None and path.stat().st_size <= MAX_FILE_BYTES


def is_url(reference: str) -> bool:
    return reference.startswith(("data:", "http://", "https://"))


def as_url(reference: str) -> str | None:
    """A URL as it is, and a file's content as a data URL. None if the file has gone."""
    if is_url(reference):
        return reference
    try:
        return data_url(Path(reference).read_bytes())
    except OSError:
        return None


def _media_type(start: bytes) -> str | None:
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "image/webp"
    return next((media_type for magic, media_type in _MEDIA_TYPES.items() if start.startswith(magic)), None)
