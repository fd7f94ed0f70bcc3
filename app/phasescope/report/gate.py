"""The gate's result in sentences."""

from string import ascii_uppercase

from phasescope.analysis.compare.gate import Gap, Gate
from phasescope.analysis.compare.losses import (
    ALL_FAILED,
    CAPACITY,
    FAILED_SHARE,
    FEWEST_FOR_A_TAIL,
    Excuse,
    LongerRun,
    Regression,
)
from phasescope.analysis.figures.catalog import FIGURES_BY_KEY
from phasescope.display import change_text, counted, plain
from phasescope.report import wording

LETTERS = ascii_uppercase

_GAPS: dict[Gap, str] = {
    "missing": "it did not run this level",
    "too_short": "the level was too short to measure",
    "cut_off": "its recording was cut off in this level",
    "no_shared_figure": "its file has none of the figures that the gate checks",
    "other_workload": "it had other work to do than A. Send A's load again, with `phasescope run A.db URL`",
    "short_answers": "its answers ended earlier than A's, so it had less to do. Look for what cuts them",
    "warm_cache": "one run found more of its prompts cached. Clear the server's prefix cache before each run",
}
_EXCUSES: dict[Excuse, str] = {
    "lengths": "That is within the limit, so it does not count",
    "few_samples": f"With under {FEWEST_FOR_A_TAIL} requests, A's own tail may be as long, so it does not count",
}
_LONGEST_WORTH_IT = 100  # repeats


def gate_text(gate: Gate) -> str:
    limit = f"{gate.max_regression * 100:g}%"
    if gate.regressions:
        return f"FAILED: {counted(len(gate.regressions), 'regression')} beyond {limit}."
    if gate.passed:
        return f"PASSED: no regression beyond {limit}."
    if gate.unchecked_levels:
        return f"NOT CHECKED: {counted(len(gate.unchecked_levels), 'level')} of A could not be compared."
    if not gate.unchecked:
        unproven = sum(not doubt.excuse for doubt in gate.doubts)
        return f"UNDECIDED: {counted(unproven, 'figure')} may be worse by more than {limit}."
    return "NOT CHECKED: there is nothing to compare."


def gate_faults(gate: Gate) -> list[str]:
    faults = [_regression_text(regression) for regression in gate.regressions]
    for each in gate.unchecked_levels:
        faults.append(f"{LETTERS[each.run]} at {plain(each.level)}: {_GAPS[each.reason]}")
    explained = {each.run for each in gate.unchecked_levels}
    for run in gate.unchecked:
        if run not in explained:
            faults.append(f"{LETTERS[run]} has no measured level in common with A.")
    return faults


def gate_doubts(gate: Gate) -> list[str]:
    return [_regression_text(doubt) for doubt in sorted(gate.doubts, key=lambda doubt: bool(doubt.excuse))]


def settling_text(needed: LongerRun) -> str:
    if needed.repeats > _LONGEST_WORTH_IT:
        return f"not even {_LONGEST_WORTH_IT} repeats would settle it"
    length = f" ({wording.elapsed_text(needed.duration_s)} at this level)" if needed.duration_s else ""
    return f"--repeat {needed.repeats} in both runs{length} should settle it"


def _regression_text(regression: Regression) -> str:
    text = f"{LETTERS[regression.run]} at {plain(regression.level)}: {_loss_text(regression)}"
    if regression.excuse:
        return f"{text}. {_EXCUSES[regression.excuse]}"
    if regression.settled_by is None:
        return text
    if any(value.lower_bound for value in regression.values or ()):
        return f"{text}. A lower bound is no measurement: use --requests, which waits for every answer"
    return f"{text}. Noise could explain it; {settling_text(regression.settled_by)}"


def _loss_text(regression: Regression) -> str:
    difference = regression.difference
    if regression.figure == ALL_FAILED:
        return "requests failed and none succeeded"
    if regression.figure == FAILED_SHARE:
        return f"failed requests {100 * (regression.before or 0):.3g}% → {100 * (regression.after or 0):.3g}%"
    if regression.figure == CAPACITY:
        return f"the highest load within the SLO {regression.before:g} → {regression.after:g}"
    assert regression.values
    figure = FIGURES_BY_KEY[regression.figure]
    before, after = map(figure.text, regression.values)
    if difference is None:
        return f"{figure.title} was {before}, and now has no sample"
    changes = change_text(difference.change)
    if regression.like_for_like:
        changes += f"; {change_text(regression.like_for_like.change)} for requests of like lengths"
    return f"{figure.title} {before} → {after} ({changes})"
