"""Runs phasescope as a user does, in a process of its own."""

import itertools
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass

from tests.forking import Fork

BARE = "--no-preflight --model m --ramp 0"
_NOT_INHERITED = ("COLUMNS", "OPENBLAS_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")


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


class Started:
    def __init__(self, process, json_path):
        self.process, self._json_path = process, json_path

    def finish(self, status=0):
        out, err = self.process.communicate(timeout=90)
        assert "Traceback" not in err
        assert self.process.returncode == status, err + out
        return Outcome(out, err, json.loads(self._json_path.read_text()) if self._json_path.exists() else {})


def clean_environment():
    return {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith(("_proxy", "_api_key")) and name not in _NOT_INHERITED
    }


class Program:
    def __init__(self, folder, forks):
        self.folder, self.started, self._forks, self._serials = folder, [], forks, itertools.count()

    def start(self, line, *, env=None, summary=True, fresh=False, limits=None):
        """`fresh` takes a new interpreter instead of a fork, for a test of the start itself.

        `limits` has a fork's soft and hard limit for each kind of resource.
        """
        json_path = self.folder / f"summary{next(self._serials)}.json"
        words = [*shlex.split(line), *(["--json", str(json_path)] if summary else [])]
        environment = clean_environment() | (env or {})
        if fresh:
            process = subprocess.Popen(
                [sys.executable, "-m", "phasescope", *words],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        else:
            process = Fork(self._forks, words, self.folder, environment, limits or {})
        self.started.append(process)
        return Started(process, json_path)

    def __call__(self, line, status=0, **options):
        return self.start(line, **options).finish(status)

    def end_all(self):
        for process in self.started:
            process.kill()
            process.communicate()
