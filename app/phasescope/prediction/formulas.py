"""A level's figures in closed form, from the step costs and from how busy the level was.

They are only near what the scheduler gives, but they are smooth and a thousand times quicker. So the fit moves along
them, and corrects them by the scheduler. They take the batch from the level's own rate and gap, by Little's law, so
they hold under any batch limit and have no pole at saturation. They know nothing of a queue for admission.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import astuple

from phasescope.prediction.observed import STRATA, MeasuredLevel
from phasescope.simulator.hardware import Hardware
from phasescope.steps.detection import Floats

# The columns of every table of figures here, as fields of Timings.
FIGURES = ("gap_ms", "tpot_p50_ms", "ttft_mean_ms", "ttft_p50_ms", "ttft_p95_ms")
GAP, TPOT_P50, TTFT_MEAN, TTFT_P50, TTFT_P95 = range(len(FIGURES))

_P95_STRATUM = int(0.95 * STRATA)
_EVEN_CROWDING = 0.1  # evenly spaced prompts meet one another this much less often than random ones


def figures_table(levels: Sequence[MeasuredLevel]) -> Floats:
    """NaN where a source lacks the figure."""
    return np.array([[getattr(level.timings, name) or np.nan for name in FIGURES] for level in levels])


class LevelFormulas:
    """Arrays have a row for each level, and a column for each stratum of its prompts."""

    def __init__(self, levels: Sequence[MeasuredLevel], chunk_tokens: int | None) -> None:
        def column(values: list[float]) -> Floats:
            return np.array(values, float)[:, None]

        others = column([_share_of_others(level) for level in levels])
        self._prompts = np.array([level.lengths.prompts for level in levels], float)
        cached_share = column([level.lengths.cached_share for level in levels])
        self._cached = self._prompts * cached_share
        self._chunks = np.maximum(1, (self._prompts - self._cached) / (chunk_tokens or np.inf) + 0.5)
        self._context = column([level.lengths.context for level in levels])
        self._other_streams = others * column([level.streams for level in levels])
        self._other_rate = others * column([level.timings.requests_s for level in levels])
        self._prompts_a_step = self._other_rate * column([level.timings.gap_ms / 1000 for level in levels])
        self._crowding = column([_EVEN_CROWDING if _evenly_spaced(level) else 1 for level in levels])
        self._busy = np.minimum(1, column([level.streams for level in levels])) * (others > 0)

    def figures_ms(self, hardware: Hardware) -> Floats:
        weights_s = hardware.weights_s
        compute_s = hardware.compute_s(self._prompts) - hardware.compute_s(self._cached)
        own_s = self._chunks * hardware.prompt_step_s(compute_s / self._chunks)
        together = np.maximum(1, self._prompts_a_step)  # prompts in one step share its fixed cost
        added_s = self._chunks * (hardware.prompt_step_s(compute_s * together / self._chunks) - weights_s) / together
        mean_added_s = added_s.mean(axis=1, keepdims=True)
        batch = 1 + self._other_streams
        gap_s = hardware.decode_s(batch, batch * self._context) + self._prompts_a_step * mean_added_s

        step_s = hardware.decode_s(self._other_streams, self._other_streams * self._context)
        behind_steps_s = self._busy * (0.5 + hardware.admission_steps) * step_s
        behind_prompts_s = self._crowding * self._other_rate * (added_s * own_s).mean(axis=1, keepdims=True)
        ttft_s = hardware.front_end_s(self._prompts) + own_s + self._chunks * (step_s - weights_s)
        ttft_s += behind_steps_s + behind_prompts_s
        median_s = ttft_s[:, STRATA // 2 - 1 : STRATA // 2 + 1].mean(axis=1)
        figures_s: Floats = np.column_stack([gap_s, gap_s, ttft_s.mean(axis=1), median_s, ttft_s[:, _P95_STRATUM]])
        return 1000 * figures_s


class StepFormulas:
    """For the groups of steps of all levels."""

    def __init__(self, levels: Sequence[MeasuredLevel]) -> None:
        rows = []
        for level in levels:
            lengths = level.lengths
            # How deep in its prompt the mean computed token lies, doubled: attention costs in proportion to that.
            reach = sum(tokens**2 for tokens in lengths.prompts) / sum(lengths.prompts)
            for group in level.steps:
                depth = reach if level.chunk_tokens else min(reach, group.prompt_tokens + 2 * lengths.cached_tokens)
                rows.append((*astuple(group), max(1, depth)))
        table = np.array(rows, float).reshape(-1, 6).T
        self.counts, self._streams, self._context, self.prompt_tokens, self.measured_ms, self._depth = table

    def durations_ms(self, hardware: Hardware) -> Floats:
        compute_s = self.prompt_tokens * hardware.compute_s(self._depth) / self._depth
        added_s = (hardware.prompt_step_s(compute_s) - hardware.weights_s) * (self.prompt_tokens > 0)
        durations_ms: Floats = 1000 * (hardware.decode_s(self._streams, self._context) + added_s)
        return durations_ms


def lone_ttft_ms(hardware: Hardware, tokens: Floats, chunk_tokens: int | None) -> Floats:
    chunks = np.maximum(1, np.ceil(tokens / (chunk_tokens or np.inf)))
    return 1000 * (hardware.front_end_s(tokens) + chunks * hardware.prompt_step_s(hardware.compute_s(tokens) / chunks))


def _evenly_spaced(level: MeasuredLevel) -> bool:
    return bool(level.load.rate) and level.load.arrival == "constant"


def _share_of_others(level: MeasuredLevel) -> float:
    """How much of the level's load one request meets beside itself."""
    if _evenly_spaced(level):
        return max(0, 1 - 1 / max(level.streams, 1e-9))
    if level.load.rate:
        return 1
    return 1 - 1 / (level.load.users or 1)
