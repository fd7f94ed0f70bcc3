"""Opens a recording's SQLite file for reading. It never changes or locks the file, and trusts nothing in it."""

import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.sources.recording.codec import APPLICATION_ID, FORMAT_VERSION, MAX_CHUNK_BYTES, TABLES

_SQLITE_MAGIC = b"SQLite format 3\0"
_VERSION_BYTES = slice(60, 64)  # of SQLite's file header
_APPLICATION_BYTES = slice(68, 72)
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_MAX_SQL_BYTES = 200  # our own statements are shorter, and SQLite parses those of a file as it opens it


def is_sqlite(path: Path) -> bool:
    return _header(path).startswith(_SQLITE_MAGIC)


def damaged(path: Path, error: Exception) -> InputError:
    cause = plain(str(error), 120) or type(error).__name__
    return InputError(f"{path} is a damaged or cut-off recording ({cause}). Copy it again from where it was made.")


def check_header(path: Path) -> None:
    """Raises InputError for a file that is no recording, or is of a newer format."""
    fix = "Give a file that `phasescope run` wrote; by default they are under runs/."
    try:
        header = _header(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {fix}") from None
    if not _is_ours(header):
        raise InputError(f"{path} is not a phasescope recording: it is {_what_else(path, header)}. {fix}")
    version = int.from_bytes(header[_VERSION_BYTES])
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} is a recording of format {version}, and this phasescope reads up to {FORMAT_VERSION}. "
            "Upgrade phasescope."
        )


def connect(path: Path) -> sqlite3.Connection:
    """Raises sqlite3.Error, also for a file with anything but a recording's own tables."""
    # Immutable: no lock and no other file, so it also opens in a read-only folder or during its run.
    database = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1&mode=ro", uri=True, check_same_thread=False)
    try:
        _limit(database)
        # Without this SQLite refuses a file that is shorter than its header says. Nothing is written.
        database.execute("PRAGMA writable_schema = ON")
        # A view or a computed column would run the file's own SQL, for as long as its author liked.
        schema = database.execute("SELECT CAST(sql AS BLOB) FROM sqlite_master LIMIT ?", (len(TABLES) + 1,))
        if schema.fetchall() != [(table.encode(),) for table in TABLES]:
            raise sqlite3.DatabaseError("it has a view, an index or a table that phasescope did not write")
    except BaseException:
        database.close()
        raise
    return database


def rolled_back_copy(path: Path) -> tempfile.TemporaryDirectory[str] | None:
    """If a commit was interrupted, a folder with a copy of the file, under its own name, as it was before that commit.

    SQLite rolls back by writing, so it is given a copy: the original may be read-only, or its run still going.
    """
    journal = Path(f"{path.resolve()}-journal")
    try:
        if not _header(journal).startswith(_JOURNAL_MAGIC):  # the header is zeroed between commits
            return None
        folder = tempfile.TemporaryDirectory()
    except OSError:
        return None
    copy = Path(folder.name, path.name)
    try:
        journal_copy = shutil.copyfile(journal, Path(f"{copy}-journal"))
        _refuse_super_journal(journal_copy)
        shutil.copyfile(path, copy)
        with closing(sqlite3.connect(copy)) as database:
            _limit(database)
            database.execute("PRAGMA user_version")  # the first read rolls back
    except (OSError, sqlite3.Error):
        folder.cleanup()
        return None
    return folder


def _refuse_super_journal(journal: Path) -> None:
    """A journal that ends with the magic bytes names a further file, which SQLite would delete. Ours never do."""
    with journal.open("rb") as file:
        file.seek(-len(_JOURNAL_MAGIC), 2)
        if file.read() == _JOURNAL_MAGIC:
            raise sqlite3.DatabaseError("the journal names another file")


def _limit(database: sqlite3.Connection) -> None:
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_CHUNK_BYTES)
    database.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, _MAX_SQL_BYTES)


def _header(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):  # reading a pipe would use it up
        return b""
    with path.open("rb") as file:
        return file.read(_APPLICATION_BYTES.stop)


def _is_ours(header: bytes) -> bool:
    return header.startswith(_SQLITE_MAGIC) and int.from_bytes(header[_APPLICATION_BYTES]) == APPLICATION_ID


def _what_else(path: Path, header: bytes) -> str:
    if path.is_dir():
        return "a folder"
    if not path.is_file():
        return "a pipe or a device"
    if not header:
        return "empty"
    if not header.startswith(_SQLITE_MAGIC):
        return "not a SQLite file"
    if len(header) < _APPLICATION_BYTES.stop:
        return "cut off inside its header"
    return "another program's database"
