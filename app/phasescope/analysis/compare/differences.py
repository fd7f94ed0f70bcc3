"""What differs between two sets of figures, and whether chance could explain it."""

import math

from phasescope.analysis.figures.intervals import PERCENTILES
from phasescope.analysis.figures.summary import Figures
from phasescope.analysis.live.snapshot import Change, Panels

RATES = ("output_tok_s", "per_user_tok_s")
TIMES = tuple(
    f"{name}.{percentile}"
    for name in ("ttft_ms", "scheduled_ttft_ms", "itl_ms", "tpot_ms", "e2e_ms")
    for percentile in PERCENTILES
)

# Two runs of one set-up differ by about this much however many samples they have.
_SMALLEST_CLEAR = 0.03


def figure(figures: Figures, name: str) -> float | None:
    """By a name from RATES or TIMES."""
    group, _, key = name.rpartition(".")
    value: float | None = getattr(getattr(figures, group or "throughput"), key, None)
    return value


def changes_between(before: Figures, after: Figures) -> dict[str, Change]:
    changes = {}
    for name in RATES + TIMES:
        old, new = figure(before, name), figure(after, name)
        if not old or new is None:
            continue
        clear = False
        if name in before.noise and name in after.noise:
            rose = new > old
            chance = math.hypot(before.noise[name][rose] - old, after.noise[name][not rose] - new)
            clear = abs(new - old) > max(chance, _SMALLEST_CLEAR * old)
        changes[name] = Change(new / old, clear, better=(new > old) == (name in RATES))
    return changes


def panel_changes(before: Panels, after: Panels) -> dict[str, Change]:
    """With TTFT as the panels show it, which counts the requests that still wait."""
    changes = changes_between(before.figures, after.figures)
    measured = "scheduled_ttft_ms" if after.scheduled else "ttft_ms"
    for percentile in PERCENTILES:
        old, new = getattr(before.ttft_ms, percentile, None), getattr(after.ttft_ms, percentile, None)
        change = changes.get(f"{measured}.{percentile}")
        changes.pop(f"ttft_ms.{percentile}", None)
        if not old or new is None:
            continue
        clear = change is not None and change.clear and change.better == (new < old)
        if percentile in after.at_least:  # a lower bound can show only a rise
            clear = new > 1.5 * old
        changes[f"ttft_ms.{percentile}"] = Change(new / old, clear, better=new < old)
    return changes
