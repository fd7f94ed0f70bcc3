"""One result from several searches of the same server."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import load_text
from phasescope.analysis.figures.intervals import interval_of_repeats
from phasescope.events import SearchResult

# The confidence interval's ends, as a ratio. The bracket alone is 8% wide.
_HIGH_CONFIDENCE_WIDTH = 1.25
_MEDIUM_CONFIDENCE_WIDTH = 2

TOO_EASY = "its levels were easier than real use (see the warnings), so the limit may be far lower."


def result_of_repeats(results: Sequence[SearchResult]) -> SearchResult:
    """The median search stands for all, or the lower of two, so the answer is a load that was really measured."""
    median = sorted(results, key=lambda result: result.best or 0)[(len(results) - 1) // 2]
    bests = tuple(result.best or 0 for result in results)
    if not median.best:
        found = sum(map(bool, bests))
        message = f"{found} of {len(bests)} searches found a load that met the SLO. {median.message}"
        return replace(median, repeats=bests, message=message)
    low, high = interval_of_repeats(bests)
    interval = (float(f"{low:.3g}"), float(f"{high:.3g}"))
    if median.by == "concurrency":
        interval = (math.floor(round(low, 6)), math.ceil(round(high, 6)))
    message = (
        f"The highest load that met the SLO is {load_text(median.by, median.best)}, the median of {len(bests)} "
        f"searches ({', '.join(f'{best:g}' for best in bests)}). "
    )
    if median.first_failing is None:
        message += "No higher load could be tried, so the limit is higher."
    else:
        message += f"Its 95% confidence interval is {interval[0]:g} to {interval[1]:g}."
    result = replace(median, repeats=bests, interval=interval, message=message, confidence="low")
    if median.upper_bound:
        return replace(result, message=f"{message} Confidence is low: {TOO_EASY}")
    if high <= _HIGH_CONFIDENCE_WIDTH * low:
        return replace(result, confidence="high")
    if high <= _MEDIUM_CONFIDENCE_WIDTH * low:
        return replace(result, confidence="medium")
    return result
