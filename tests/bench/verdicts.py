"""How often the verdicts name the true cause, on SIMULATED set-ups.

python -m tests.bench.verdicts [--half tuning|held-out] [--count N] [--misses]
"""

import argparse
from collections import Counter
from dataclasses import dataclass

from phasescope.analysis.diagnosis.verdicts import Verdict
from phasescope.analysis.figures.summary import Fleet
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from tests.bench.verdict_runs import Run
from tests.bench.verdict_setups import Setup, setup_for
from tests.bench.verdict_truth import NONE, true_causes

FIRST_HELD_OUT_SEED = 2001  # the odd seeds below it have been looked at
WAITS = ("batch_limit", "kv_cache", "prefill", "step", NONE)
CAUSES = {
    "start": ("overhead", "prefill", "queue", "client"),
    "stream": ("decode", "interference", "cache_pressure", "buffering", "client"),
}


@dataclass(frozen=True)
class Case:
    setup: Setup
    phase: str
    truth: str
    verdict: Verdict
    waited_for: str
    fleet: Fleet | None  # it is always one server

    @property
    def outcome(self):
        if self.verdict.cause == "unclear":
            return "right" if self.truth == NONE else "unclear"
        return "right" if self.verdict.cause == self.truth else "wrong"


def cases_for(seed):
    run = Run(setup_for(seed))
    fold = Fold(run.info())
    fold.add(run.batch())
    (level,) = SnapshotBuilder(fold).summary().levels
    start, stream, waited_for = true_causes(run, level.settle_s)
    return [
        Case(run.setup, "start", start, level.diagnosis.start, waited_for, level.fleet),
        Case(run.setup, "stream", stream, level.diagnosis.stream, waited_for, level.fleet),
    ]


def _print_table(heads, rows):
    for row in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def _score(name, cases):
    outcomes = Counter(case.outcome for case in cases)
    shares = (f"{outcomes[each] / max(1, len(cases)):.1%}" for each in ("right", "wrong", "unclear"))
    return [name, len(cases), *shares]


def report(cases):
    caused = [case for case in cases if case.truth != NONE]
    groups = {
        "all": cases,
        "with a listed cause": caused,
        "… start": [case for case in caused if case.phase == "start"],
        "… stream": [case for case in caused if case.phase == "stream"],
        "… with server metrics": [case for case in caused if case.setup.metrics],
        "… without": [case for case in caused if not case.setup.metrics],
        "with none, where `unclear` is right": [case for case in cases if case.truth == NONE],
    }
    _print_table(["verdicts", "count", "right", "wrong", "`unclear`"], [_score(*group) for group in groups.items()])
    for phase, causes in CAUSES.items():
        pairs = Counter((case.truth, case.verdict.cause) for case in cases if case.phase == phase)
        named = (*causes, "unclear")
        rows = [[truth, *(pairs[truth, cause] for cause in named)] for truth in (*causes, NONE)]
        _print_table([f"{phase}: true ↓ named →", *named], rows)
    queues = [case for case in cases if case.truth == case.verdict.cause == "queue"]
    queued = Counter((case.waited_for, case.verdict.waits_for or NONE) for case in queues)
    rows = [[truth, *(queued[truth, named] for named in WAITS)] for truth in WAITS]
    _print_table(["a queue is for: true ↓ named →", *WAITS], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["tuning", "held-out"], default="tuning", help="even or odd seeds")
    parser.add_argument("--count", type=int, default=520, help="set-ups")
    parser.add_argument("--misses", action="store_true", help="list each verdict that is not right")
    options = parser.parse_args()
    first = FIRST_HELD_OUT_SEED if options.half == "held-out" else 0
    seeds = range(first, first + 2 * options.count, 2)
    cases = [case for seed in seeds for case in cases_for(seed)]
    print(f"SIMULATED: {len(seeds)} set-ups of the {options.half} half\n")
    report(cases)
    print(f"Taken for a fleet: {sorted({case.setup.seed for case in cases if case.fleet}) or 'none'}")
    for case in cases:
        wrong_queue = case.verdict.cause == "queue" and (case.verdict.waits_for or NONE) != case.waited_for
        if options.misses and (case.outcome != "right" or wrong_queue):
            setup, verdict = case.setup, case.verdict
            truth = f"{case.truth} ({case.waited_for})"
            print(f"{setup.seed} {setup.family}: {truth}, named {verdict.cause}. {verdict.evidence}")


if __name__ == "__main__":
    main()
