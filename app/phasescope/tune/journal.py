"""An experiment's folder: a recording for each trial, and a journal from which an interrupted experiment resumes.

The journal holds results alone. They are looked up by set-up, and none of its text ever becomes part of a command.
"""

import fcntl
import itertools
import os
import shutil
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from phasescope.errors import InputError
from phasescope.tune.outcome import Ending
from phasescope.tune.trial import Trial

_FILE = "journal.json"
_NEARLY_FULL_BYTES = 2**22


class _Saved(Struct):
    experiment: str  # a digest of all that decides the results
    seed: int
    budget_s: float
    ending: Ending = "running"
    trials: dict[str, Trial] = {}  # by a digest of the set-up and the round
    format: int = 1


class Journal:
    """It holds a lock on its folder until it is closed."""

    def __init__(self, folder: Path, lock: int, saved: _Saved) -> None:
        self.folder = folder
        self._lock = lock
        self._saved = saved

    @property
    def seed(self) -> int:
        return self._saved.seed

    def __len__(self) -> int:
        return len(self._saved.trials)

    def get(self, key: str) -> Trial | None:
        return self._saved.trials.get(key)

    def add(self, key: str, trial: Trial) -> None:
        """A set-up that starts at last changes the finals, whose trials count only if they ran in alternation."""
        trials = self._saved.trials
        if key in trials and not trial.error:
            self._saved.trials = {name: each for name, each in trials.items() if each.round <= trial.round}
        self._saved.trials[key] = trial
        self.save("running", self._saved.budget_s)

    def save(self, ending: Ending, budget_s: float) -> None:
        self._saved.ending = ending
        self._saved.budget_s = budget_s
        draft = self.folder / f"{_FILE}.new"
        try:
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(self._saved))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / _FILE)
        except OSError as fault:
            raise _not_writable(self.folder, fault) from None

    def write_log(self, path: Path, text: str) -> None:
        try:
            path.write_text(text + "\n", encoding="utf-8")
        except OSError as fault:
            raise _not_writable(self.folder, fault) from None

    def refuse_full_disk(self) -> None:
        if shutil.disk_usage(self.folder).free < _NEARLY_FULL_BYTES:
            raise InputError(
                f"The disk of {self.folder}/ is full. Free some space, and give the same command to go on."
            )

    def unused_path(self, stem: str, suffix: str) -> Path:
        """A trial that was cut off keeps its recording."""
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(path for name in names if not (path := self.folder / f"{name}{suffix}").exists())

    def close(self) -> None:
        os.close(self._lock)


def open_journal(runs: Path, chosen: Path | None, experiment: str, seed: int, budget_s: float) -> Journal:
    """That of the chosen folder; else of the same experiment, if it has more to do; else a new one in `runs`."""
    for folder in [chosen] if chosen else sorted(runs.glob("tune-*/"), reverse=True):
        saved = _read(folder)
        if saved and saved.experiment == experiment and (chosen or _has_more_to_do(saved, budget_s)):
            lock = _locked(folder)
            if lock is not None:
                return Journal(folder, lock, saved)
    folder = chosen or runs / f"tune-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid() % 1000:03}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = None if any(folder.iterdir()) else _locked(folder)
    except OSError as fault:
        raise _not_writable(folder, fault) from None
    if lock is None:
        raise InputError(f"{folder}/ holds something else, or another `tune` is using it. Give --record a new folder.")
    return Journal(folder, lock, _Saved(experiment, seed, budget_s))


def _has_more_to_do(saved: _Saved, budget_s: float) -> bool:
    if saved.ending == "budget":
        return budget_s > saved.budget_s
    return saved.ending != "complete"


def _read(folder: Path) -> _Saved | None:
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=_Saved)
    except (OSError, ValueError, RecursionError):
        return None


def _locked(folder: Path) -> int | None:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _not_writable(folder: Path, fault: OSError) -> InputError:
    return InputError(f"{folder}/ cannot be written: {fault.strerror}. Mend that, or give --record another folder.")
