"""The time of a first report and of its CSV, for 200,000 requests and for a tenth of them.

python -m tests.bench.reports [--rounds N] [--against APP_FOLDER]

`--against` is the `app` folder of another checkout, whose times and figures are set beside this one's.
"""

import argparse
import csv
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.bench.recording import INFO, batches
from tests.scripted_runs import record

ANSWER_TOKENS = 200


def recorded(folder, requests):
    path = Path(folder, f"{requests}.db")
    if not path.exists():
        record(path, INFO, batches(requests * ANSWER_TOKENS))
        with closing(sqlite3.connect(path)) as database:  # it has no later event, so every release can read it
            database.execute("PRAGMA user_version = 1")
    return path


def report(path, flag, app):
    """The seconds that it takes with an empty cache, and what it writes."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        command = [sys.executable, "-m", "phasescope", "report", path, flag, output]
        environment = os.environ | {"XDG_CACHE_HOME": folder} | ({"PYTHONPATH": app} if app else {})
        began_s = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=environment)
        took_s = time.perf_counter() - began_s
        text = output.read_text()
    return took_s, json.loads(text) if flag == "--json" else list(csv.DictReader(text.splitlines()))


def differences(theirs, ours, path=""):
    """Fields that only this checkout has are none."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return {each for key in theirs for each in differences(theirs[key], ours.get(key), f"{path}.{key}")}
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        return {each for pair in zip(theirs, ours, strict=True) for each in differences(*pair, path)}
    return set() if theirs == ours else {path}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=200_000)
    parser.add_argument("--against")
    parser.add_argument("--keep", help="a folder for the recordings, in which they are found again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth = (recorded(options.keep or folder, options.requests // share) for share in (1, 10))
        for flag in ("--json", "--csv"):
            times, ratios, growths = [], [], []
            for _ in range(options.rounds):
                took_s, ours = report(whole, flag, None)
                times.append(took_s)
                growths.append(took_s / report(tenth, flag, None)[0])
                if options.against:
                    their_s, theirs = report(whole, flag, options.against)
                    ratios.append(their_s / took_s)
            print(f"{flag}: {median(times):.1f} s, {median(growths):.1f} times that of a tenth", flush=True)
            if options.against:
                changed = sorted(differences(theirs, ours)) or "no field"
                print(f"  {median(ratios):.1f} times as fast as the other; they differ in {changed}", flush=True)


if __name__ == "__main__":
    main()
