"""The file format: what marks a SQLite file as a recording, its tables, and a batch as bytes.

`run` has one row, with the RunInfo as JSON. `chunk` has a row for each commit, whose `data` is zlib-compressed
MessagePack: `[events, rows, columns]`. An event is an array of a tag and the fields of its record in events.py. Times
are microseconds from the run's start. The columns describe `rows` output events, in a few bytes each. Their numbers are
zigzag-coded, and an empty column is all zeros. Formats 1 and 2 are laid out alike.
"""

import hashlib
import json
import zlib
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from phasescope.batch import OUTPUT_COLUMNS, Batch, Outputs
from phasescope.events import Event, RunInfo

APPLICATION_ID = int.from_bytes(b"PHSC")
FORMAT_VERSION = 2  # it has events that a reader of format 1 would refuse as damage, or add to the server's totals
PAGE_BYTES = 8192
TABLES = (
    "CREATE TABLE run (info TEXT NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE chunk (id INTEGER PRIMARY KEY, until_us INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL)",
)

# A chunk holds half a second, and the main process can take about a million tokens a second. So these are several
# times what a run can put in one, and the writer splits what a stalled run has piled up.
MAX_CHUNK_OUTPUTS = 2_000_000
MAX_CHUNK_EVENTS = 300_000
MAX_CHUNK_BYTES = 2**25  # unpacked
_MAX_OUTPUTS_A_BYTE = 200  # real streams have 0.4, and perfectly regular made-up ones up to 50

_STEPPED = ("request", "at_us", "running")  # these columns are stored as differences from the row before
_ALWAYS_THERE = ("request", "at_us", "chars")


class _StoredBatch(msgspec.Struct, array_like=True):
    events: Annotated[list[Event], msgspec.Meta(max_length=MAX_CHUNK_EVENTS)]
    rows: Annotated[int, msgspec.Meta(ge=0, le=MAX_CHUNK_OUTPUTS)]
    columns: tuple[bytes, bytes, bytes, bytes, bytes, bytes]


_ENCODER = msgspec.msgpack.Encoder(enc_hook=np.generic.item)
_DECODER = msgspec.msgpack.Decoder(_StoredBatch)


def checksum(data: bytes, until_us: int = 0) -> int:
    """SQLite checks its own structure but not the contents, where damage would pass for a measurement."""
    return zlib.crc32(data, zlib.crc32(until_us.to_bytes(8, "little", signed=True)))


class Fingerprint:
    """Tells recordings apart by their contents, wherever they are moved. The writer and the reader get the same."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, data: bytes, until_us: int = 0) -> None:
        self._hash.update(f"{until_us} {len(data)} ".encode())
        self._hash.update(data)

    @property
    def text(self) -> str:
        return self._hash.hexdigest()[:32]


def encode_batch(batch: Batch) -> bytes:
    """Groups the outputs by request, so that most differences are a stream's own small gaps."""
    outputs = batch.outputs.grouped()
    columns = [_pack(getattr(outputs, name), name in _STEPPED) for name in OUTPUT_COLUMNS]
    return zlib.compress(_ENCODER.encode((batch.events, len(outputs), columns)), 1)


def decode_batch(data: bytes, watermark_us: int) -> Batch:
    """Raises ValueError for bytes that are no batch, or a batch past the limits."""
    try:
        stored = _DECODER.decode(_inflate(data))
    except (zlib.error, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if stored.rows > _MAX_OUTPUTS_A_BYTE * len(data):
        raise ValueError(f"{stored.rows:,} tokens in a chunk of {len(data):,} bytes")
    columns = {}
    for name, packed in zip(OUTPUT_COLUMNS, stored.columns, strict=True):
        if packed:
            values = _unpack(packed, stored.rows).astype(np.int64)
            columns[name] = values.cumsum(out=values) if name in _STEPPED else values
        elif name in _ALWAYS_THERE:
            columns[name] = np.zeros(stored.rows, np.int64)
    return Batch(watermark_us, stored.events, Outputs(**columns))


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    unpacked = inflater.decompress(data, MAX_CHUNK_BYTES)
    if inflater.unconsumed_tail:
        raise ValueError(f"a chunk that unpacks to over {MAX_CHUNK_BYTES // 2**20} MiB")
    return unpacked


def _pack(values: NDArray[np.int64] | None, stepped: bool) -> bytes:
    """All lowest bytes, then all second bytes, as far as any is used: like bytes side by side compress well."""
    if values is None or not len(values):
        return b""
    if stepped:
        values = np.diff(values, prepend=0)
    zigzag = ((values << 1) ^ (values >> 63)).view("<u8")  # small negative numbers stay small
    width = (int(zigzag.max()).bit_length() + 7) // 8
    return zigzag.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes()


def _unpack(packed: bytes, rows: int) -> NDArray[np.signedinteger]:
    """In the narrowest type that holds them, which is the quickest."""
    planes = np.frombuffer(packed, np.uint8).reshape(-1, rows)
    if len(planes) > 8:
        raise ValueError("a column wider than 64 bits")
    width = 1 << (len(planes) - 1).bit_length()
    zigzag = planes[-1].astype(f"u{width}")
    for plane in planes[-2::-1]:
        zigzag <<= 8
        zigzag |= plane
    values: NDArray[np.signedinteger] = ((zigzag >> 1) ^ -(zigzag & 1)).view(f"i{width}")
    return values


def encode_info(info: RunInfo) -> str:
    # The standard library's JSON, since a path may hold bytes that are not UTF-8.
    return json.dumps(msgspec.to_builtins(info))


def _migrated(fields: Any) -> Any:
    """The earliest recordings have the batch limit as `slots`, and no `config`."""
    match fields:
        case {"slots": int(slots)} if "config" not in fields:
            return fields | {"config": {"batch_limit": slots}}
    return fields


def decode_info(fields: Any) -> RunInfo:
    """From parsed JSON. Raises ValueError if it describes no run."""
    try:
        return msgspec.convert(_migrated(fields), RunInfo)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
