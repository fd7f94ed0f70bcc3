"""Runs phasescope as a user does, in a process of its own."""

import itertools
import json
import shlex
import subprocess
import sys
from dataclasses import dataclass

from phasescope.host import users_environment
from tests.forking import TIMEOUT_S

BARE = "--no-preflight --model m --ramp 0"


@dataclass
class Outcome:
    out: str
    err: str
    summary: dict

    def __getitem__(self, path):
        value = self.summary
        for key in path.split("."):
            value = value[int(key) if isinstance(value, list) else key]
        return value

    @property
    def warnings(self):
        return {warning["kind"]: warning["message"] for warning in self["warnings"]}


def children_of(process_id):
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
    return [int(pid) for pid, parent in map(str.split, table.splitlines()) if int(parent) == process_id]


def _outcome(returned, out, err, *, status, json_path):
    assert "Traceback" not in err
    assert returned == status, err + out
    return Outcome(out, err, json.loads(json_path.read_text()) if json_path.exists() else {})


class Started:
    def __init__(self, process, json_path):
        self.process, self._json_path = process, json_path

    def finish(self, status=0):
        out, err = self.process.communicate(timeout=TIMEOUT_S)
        return _outcome(self.process.returncode, out, err, status=status, json_path=self._json_path)


def clean_environment():
    return {
        name: value
        for name, value in users_environment().items()
        if not name.lower().endswith(("_proxy", "_api_key")) and name not in ("COLUMNS", "PYTHONDONTWRITEBYTECODE")
    }


class Program:
    def __init__(self, folder, forks):
        self.folder, self.started, self._forks, self._serials = folder, [], forks, itertools.count()

    def _words(self, line, summary):
        json_path = self.folder / f"summary{next(self._serials)}.json"
        return [*shlex.split(line), *(["--json", str(json_path)] if summary else [])], json_path

    def start(self, line, *, env=None, summary=True, **options):
        """In a new interpreter, for a test of signals, limits or the start itself."""
        words, json_path = self._words(line, summary)
        process = subprocess.Popen(
            [sys.executable, "-m", "phasescope", *words],
            cwd=self.folder,
            env=clean_environment() | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self.started.append(process)
        return Started(process, json_path)

    def run(self, line, env=None):
        """The exit status, standard output and standard error."""
        return self._forks.run(shlex.split(line), self.folder, clean_environment() | (env or {}))

    def __call__(self, line, status=0, *, env=None, summary=True, **options):
        if options:
            return self.start(line, env=env, summary=summary, **options).finish(status)
        words, json_path = self._words(line, summary)
        return _outcome(*self.run(shlex.join(words), env), status=status, json_path=json_path)

    def end_all(self):
        for process in self.started:
            process.kill()
            process.communicate()
