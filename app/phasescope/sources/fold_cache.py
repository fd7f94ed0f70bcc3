"""Saved states of the folds of long recordings, in the user's cache folder.

A state is saved after about each second of folding, during the run or when a recording is first read. They are
pickles, so they never travel with a recording: only a folder that nobody else can write to is ever read. A recording's
states are found by its contents and by the code that folded it, so none can be stale. They may be deleted at any time.
"""

import contextlib
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import zlib
from bisect import bisect_right
from functools import cache
from pathlib import Path

import numpy as np

from phasescope.analysis.fold.fold import Fold
from phasescope.batch import Batch

# Folding is counted in tokens.
WORK_APART = 4_000_000
_WORK_OF_AN_EVENT = 35
_USUAL_STATE_BYTES = 2**22  # that of a thousand streams. A larger one waits longer, so that saving keeps its share.
_MOST_BYTES_A_RECORDING = 2**28  # beyond it, every other state goes
_MOST_BYTES = 2**30  # beyond it, the recordings that were opened longest ago go
_FOLDING_CODE = (
    "analysis/fold/*.py",
    "analysis/fleet/*.py",
    "analysis/figures/summary.py",
    "analysis/live/snapshot.py",
    "steps/*.py",
    "sources/recording/*.py",
    "profile/model.py",
    "*.py",
)


class FoldCache:
    """Of one recording. A fault of the disk only costs time, so none is raised."""

    def __init__(self, fingerprint: str | None, work_apart: int = WORK_APART) -> None:
        """A recording that is still being written has no fingerprint, until `name`."""
        self._name = _folder_name(fingerprint) if fingerprint else f"unfinished-{os.urandom(8).hex()}"
        self._work_apart = work_apart
        self._work = 0
        self._state_bytes = 0
        self._folder: Path | None = None
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self.times_us: list[int] = []
        with contextlib.suppress(OSError, ValueError):
            folder = _own_root() / self._name
            self.times_us = sorted(int(path.stem) for path in folder.glob("*.fold"))
            os.utime(folder)
            self._folder = folder

    def count(self, fold: Fold, batch: Batch) -> None:
        """After each batch that takes the fold beyond the states that are saved."""
        self._work += len(batch.outputs) + _WORK_OF_AN_EVENT * len(batch.events)
        apart = self._work_apart * max(1, self._state_bytes / _USUAL_STATE_BYTES)
        if self._work >= apart or (fold.finished and self.times_us):
            self._work = 0
            with contextlib.suppress(OSError):
                self._save(fold)

    def before(self, at_us: int) -> int:
        """The time of the latest state up to `at_us`; -1 stands for the start."""
        index = bisect_right(self.times_us, at_us)
        return self.times_us[index - 1] if index else -1

    def restore(self, at_us: int) -> Fold | None:
        """The latest state up to `at_us` that can still be read."""
        while (saved_us := self.before(at_us)) >= 0 and self._folder:
            try:
                fold: Fold = pickle.loads(zlib.decompress((self._folder / f"{saved_us}.fold").read_bytes()))
            except (OSError, zlib.error):
                self.times_us.remove(saved_us)
            else:
                return fold
        return None

    def name(self, fingerprint: str | None) -> None:
        """When the run has ended. With None, its recording is not whole, and the states are deleted."""
        if self._folder is None:
            return
        if fingerprint:
            with contextlib.suppress(OSError):
                self._folder.rename(self._folder.with_name(_folder_name(fingerprint)))
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None

    def _save(self, fold: Fold) -> None:
        folder = self._folder = self._folder or self._new_folder()
        draft = folder / f"{os.getpid()}.draft"
        # Only for its checksum: compressing a state would take as long as a tenth of the folding.
        self._state_bytes = draft.write_bytes(zlib.compress(pickle.dumps(fold, pickle.HIGHEST_PROTOCOL), level=0))
        draft.replace(folder / f"{fold.now_us}.fold")
        self.times_us = sorted({*self.times_us, fold.now_us})
        if _bytes_in(folder) > _MOST_BYTES_A_RECORDING:
            for at_us in self.times_us[-2::-2]:
                self.times_us.remove(at_us)
                (folder / f"{at_us}.fold").unlink()
            self._work_apart *= 2

    def _new_folder(self) -> Path:
        try:
            _root().mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = _own_root() / self._name
            _forget_the_oldest(folder.parent)
            folder.mkdir(exist_ok=True)
        except OSError:  # a replay still needs them, to seek backwards
            self._temporary = tempfile.TemporaryDirectory()
            return Path(self._temporary.name)
        return folder


def _root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "phasescope", "folds")  # noqa: PTH111 - never raises


def _own_root() -> Path:
    root = _root()
    found = root.stat()
    if not root.is_absolute() or (sys.platform != "win32" and (found.st_uid != os.getuid() or found.st_mode & 0o077)):
        raise PermissionError(root)
    return root


def _folder_name(fingerprint: str) -> str:
    return f"{fingerprint}-{_code_digest()}"


@cache
def _code_digest() -> str:
    package = Path(__file__).parents[1]
    sources = sorted(path for pattern in _FOLDING_CODE for path in package.glob(pattern))
    versions = f"{sys.version} {np.__version__}".encode()
    return hashlib.sha256(b"".join([versions, *(path.read_bytes() for path in sources)])).hexdigest()[:16]


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _forget_the_oldest(root: Path) -> None:
    kept_bytes = _MOST_BYTES_A_RECORDING
    for folder in sorted(root.iterdir(), key=lambda folder: -folder.stat().st_mtime):
        kept_bytes += _bytes_in(folder)
        if kept_bytes > _MOST_BYTES:
            shutil.rmtree(folder, ignore_errors=True)
