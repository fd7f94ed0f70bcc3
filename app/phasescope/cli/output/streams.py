"""Text to a file, a pipe or a terminal. A file is replaced whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from phasescope.byte_files import head_of
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.profile.parsers import typed_path

STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")
_SQLITE_HEADER = b"SQLite format 3\0"
_MAX_NAME_BYTES = 255  # of every common file system, none of which says so for a folder that is yet to be made
_PIPE_WIDTH = 100


def path_of(typed: str | Path) -> Path:
    try:
        return typed_path(typed)
    except ValueError as fault:
        raise InputError(f"{plain(str(typed), 60)}: {fault}.") from None


def is_database(path: Path) -> bool:
    """As every recording is, whatever its name."""
    return head_of(path, len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which must be written in place."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")) or (path.exists() and not path.is_file())


def check_writable(flag: str, typed: str | Path) -> None:
    """Leaves nothing behind. Missing folders are made when the file is written."""
    try:
        _try_writing(flag, typed)
    except OSError as fault:
        raise InputError(f"{flag} {typed} cannot be written: {_reason(fault)}. Choose another path.") from None


def _try_writing(flag: str, typed: str | Path) -> None:
    path = path_of(typed)
    if path.is_dir() or str(typed).endswith(("/", os.sep)):
        raise InputError(f"{flag} {typed} is a folder. Name a file inside it.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{flag} {typed} is read-only. Choose another path.")
    if _is_stream(path):
        return
    if is_database(path):
        raise InputError(f"{flag} {typed} is a recording, which is never overwritten. Choose another name.")
    first_missing = Path(os.path.realpath(path))
    while not first_missing.parent.exists():
        if len(os.fsencode(first_missing.name)) > _MAX_NAME_BYTES:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        first_missing = first_missing.parent
    draft = _draft_of(first_missing)
    draft.touch()
    draft.unlink()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".phasescope-{os.getpid()}.tmp")


def write(path: Path, pieces: Iterable[str]) -> None:
    if str(path) in STANDARD_OUTPUT:
        send(sys.stdout, pieces, "utf-8")
        return
    encoded = (piece.encode(errors="replace") for piece in pieces)
    try:
        if _is_stream(path):
            with contextlib.suppress(BrokenPipeError), path.open("ab") as file:
                file.writelines(encoded)
        else:
            _replace(Path(os.path.realpath(path)), encoded)
    except OSError as fault:
        raise InputError(f"{path} could not be written: {_reason(fault)}.") from None


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    draft = _draft_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def send(stream: TextIO | None, pieces: Iterable[str], encoding: str | None = None) -> None:
    """A reader that has gone away, as `head` or a closed terminal does, is no failure."""
    if stream is None:
        return
    try:
        stream.flush()
        for piece in pieces:
            stream.buffer.write(piece.encode(encoding or stream.encoding, "replace"))
        stream.buffer.flush()
    except OSError as fault:
        reader_gone = isinstance(fault, BrokenPipeError) or (fault.errno == errno.EIO and _is_device(stream))
        discard_output(stream)
        if not reader_gone:
            raise InputError(f"Standard output could not be written: {_reason(fault)}.") from None


def tell_user(text: str) -> None:
    """On standard error. A closed terminal or a full disk there must not cost the run."""
    with contextlib.suppress(InputError):
        send(sys.stderr, [text])


def discard_output(stream: TextIO) -> None:
    """For a stream that has failed. Python's own last flush would fail too, and change the exit status."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def width_of(stream: TextIO) -> int:
    try:
        return os.get_terminal_size(stream.fileno()).columns or _PIPE_WIDTH
    except OSError:
        return _PIPE_WIDTH


def takes_unicode(stream: TextIO) -> bool:
    return (stream.encoding or "").lower().startswith("utf")


def _is_device(stream: TextIO) -> bool:
    """A terminal that has gone no longer says that it is one."""
    return stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)


def _reason(fault: OSError) -> str:
    if isinstance(fault, FileExistsError | NotADirectoryError):
        return "a part of the path is a file, not a folder"
    return (fault.strerror or str(fault)).lower()
