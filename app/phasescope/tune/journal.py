"""An experiment's folder: a recording for each trial, and a journal from which an interrupted experiment resumes.

The journal holds results alone. They are looked up by set-up, and none of its text ever becomes part of a command.
"""

import dataclasses
import fcntl
import itertools
import os
import shutil
import time
from pathlib import Path

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.servers.config import Change
from phasescope.servers.engines import engine_named
from phasescope.tune.outcome import Ending
from phasescope.tune.spec import WARMUP_S, TuneSpec
from phasescope.tune.trial import Trial
from phasescope.version import __version__

_FILE = "journal.json"
_NEARLY_FULL_BYTES = 2**22


class _Saved(Struct):
    experiment: str  # a digest of all that decides the results
    seed: int
    budget_s: float
    ending: Ending = "running"
    trials: dict[str, Trial] = {}  # by a digest of the set-up and the round
    format: int = 1
    version: str = ""  # of the phasescope that began it. The first release wrote none.
    config_files: str = ""  # a digest of the server's


class Journal:
    """It holds a lock on its folder until it is closed."""

    def __init__(self, folder: Path, lock: int, saved: _Saved, spec: TuneSpec) -> None:
        self.folder = folder
        self.spec = spec  # as the experiment began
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
        self.save("running")

    def save(self, ending: Ending) -> None:
        self._saved.ending = ending
        self._saved.budget_s = self.spec.budget_s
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


def open_journal(spec: TuneSpec) -> Journal:
    """That of the chosen folder; else of the same experiment, if it has more to do; else a new one."""
    chosen = spec.folder
    config_files = spec.digest(spec.config_files())
    for folder in [chosen] if chosen else sorted(spec.runs.glob("tune-*/"), reverse=True):
        saved = _read(folder)
        if saved is None or not (chosen or _has_more_to_do(saved, spec.budget_s)):
            continue
        if saved.version and saved.config_files != config_files:
            continue
        meanings = [spec] if saved.version else _as_first_release_read(spec)
        begun = next((each for each in meanings if each.digest() == saved.experiment), None)
        if begun and (lock := _locked(folder)) is not None:
            return Journal(folder, lock, saved, begun)
    folder = chosen or spec.runs / f"tune-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid() % 1000:03}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = None if any(folder.iterdir()) else _locked(folder)
    except OSError as fault:
        raise _not_writable(folder, fault) from None
    if lock is None:
        raise InputError(f"{folder}/ holds something else, or another `tune` is using it. Give --record a new folder.")
    saved = _Saved(spec.digest(), spec.search.profile.seed or 0, spec.budget_s, version=__version__)
    saved.config_files = config_files
    return Journal(folder, lock, saved, spec)


def _as_first_release_read(spec: TuneSpec) -> list[TuneSpec]:
    """What it may have made of the same command. Its experiments go on as they began, or their trials would differ.

    It took a value that is the default for one that was not given: --repeat 1, and a profile's `warmup = 0`.
    """
    profile = spec.search.profile
    warmups_s = [profile.warmup_s]
    if "warmup_s" in (profile.given_defaults or ()):
        warmups_s.append(WARMUP_S)
    classes = tuple(replace(kind, given_defaults=UNSET) for kind in profile.classes)
    profiles = [replace(profile, classes=classes, given_defaults=UNSET, warmup_s=each) for each in warmups_s]
    rounds = None if spec.rounds == 1 else spec.rounds
    return [
        dataclasses.replace(spec, search=dataclasses.replace(spec.search, profile=each), rounds=rounds)
        for each in profiles
    ]


def _has_more_to_do(saved: _Saved, budget_s: float) -> bool:
    if saved.ending == "budget":
        return budget_s > saved.budget_s
    return saved.ending != "complete"


def _read(folder: Path) -> _Saved | None:
    try:
        saved = msgspec.json.decode((folder / _FILE).read_bytes(), type=_Saved)
    except (OSError, ValueError, RecursionError):
        return None
    saved.trials = {key: _with_changes(trial) for key, trial in saved.trials.items()}
    return saved


def _with_changes(trial: Trial) -> Trial:
    """The first release saved advice as flags alone."""
    settings = {flag.name: setting for setting, flag in engine_named(trial.server).flags.items()}
    advice = []
    for each in trial.advice:
        value = each.direction in ("on", "off") or each.value
        if each.change is None and each.flag in settings and value:
            each = replace(each, change=Change(settings[each.flag], value))
        advice.append(each)
    return replace(trial, advice=tuple(advice))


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
