"""Rows from a Parquet file, through pyarrow, which is an extra."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from phasescope.byte_files import MAX_EXPANSION, head_of
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.workload.files.record import MAX_ROW_CHARS, TOO_LONG, Record

_MAGIC = b"PAR1"
_BATCH_ROWS = 16  # few, since a worker reads a batch between two polls of its streams
_READ_BYTES = 2**20  # without a buffer, pyarrow loads a whole row group


def is_parquet(path: str) -> bool:
    return head_of(Path(path), len(_MAGIC)) == _MAGIC


def parquet_records(path: str) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f"{path} is a Parquet file, which needs pyarrow. In your clone of phasescope, run: pip install '.[parquet]'"
        ) from None
    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_READ_BYTES, pre_buffer=False) as file:
            _refuse_bomb(path, file.metadata)
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in batch.to_pylist():
                    number += 1
                    size = batch.nbytes // batch.num_rows
                    yield Record.of(row, number, size) if size < MAX_ROW_CHARS else Record(number, fault=TOO_LONG)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        reason = plain(str(error), 80).rstrip(".")
        yield Record(number + 1, fault=f"this Parquet file is cut off or damaged ({reason}). Copy or download it again")


def _refuse_bomb(path: str, metadata: Any) -> None:
    unpacked = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    if unpacked > max(MAX_ROW_CHARS, MAX_EXPANSION * Path(path).stat().st_size):
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit for a Parquet file. "
            "Check that this is the right file."
        )
