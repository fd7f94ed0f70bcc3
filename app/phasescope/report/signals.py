"""What the server and its GPUs say of each level: other people's requests, drafts and watts."""

from collections.abc import Iterator, Sequence

from phasescope.analysis.figures.catalog import ACCEPTANCE_LENGTH, EFFICIENCY, POWER, Phase
from phasescope.analysis.figures.summary import GpuFigures, Level, SpeculationFigures
from phasescope.display import counted, number, percent
from phasescope.report.columns import Cell, Column, Table, without_empty
from phasescope.report.figure_tables import figure_cell, load_column, notes_for

_BOUND_BY: dict[Phase, str] = {"prefill": "compute", "decode": "memory"}
_GPU_MEANING = (
    "Compute and memory are the GPUs' activity over the whole level, each beside the phase that it usually limits."
)
_DRAFTS_MEANING = "Length is the tokens that a step gives a stream, and rate the share of drafts accepted."
_OTHERS_MEANING = "Others' requests are among those running, and phasescope did not send them."


def signal_tables(levels: Sequence[Level]) -> Iterator[tuple[str, Table]]:
    """Each after its title."""
    if any(level.gpu for level in levels):
        yield "Power and the two phases", _gpu_table(levels)
    if any(level.speculation for level in levels):
        yield "Speculative decoding", _drafts_table(levels)
    if any(level.server and level.server.is_shared for level in levels):
        yield "Other people's requests", _requests_table(levels)


def acceptance_text(speculation: SpeculationFigures) -> str:
    text = f"acceptance length {number(speculation.acceptance_length)}"
    if speculation.acceptance_rate is None:
        return text
    return f"{text}, rate {percent(speculation.acceptance_rate)}"


def energy_phrases(gpu: GpuFigures) -> list[str]:
    phrases = [f"{number(gpu.watts)} W"]
    if gpu.joules_per_output_token is not None:
        phrases.append(f"{number(gpu.joules_per_output_token)} J/token")
    return phrases


def activities(gpu: GpuFigures) -> list[tuple[str, str, float]]:
    """Each that the exporter gives: the phase that it usually limits, its name, and its share."""
    both = ((phase, name, getattr(gpu, f"{name}_activity")) for phase, name in _BOUND_BY.items())
    return [(phase, name, share) for phase, name, share in both if share is not None]


def gpu_text(gpu: GpuFigures) -> str:
    active = [f"{name} {percent(share)} active" for _, name, share in activities(gpu)]
    return f"{counted(gpu.count, 'GPU')}: {', '.join([*energy_phrases(gpu), *active])}"


def _requests_table(levels: Sequence[Level]) -> Table:
    columns = [load_column(levels)]
    for title, name in (("running", "running"), ("others'", "other_requests"), ("queued", "waiting")):
        cells = [Cell(number(getattr(level.server, name, None))) for level in levels]
        columns.append(Column("requests in the server", title, cells))
    return Table(without_empty(columns), [("", _OTHERS_MEANING)])


def _drafts_table(levels: Sequence[Level]) -> Table:
    columns = [
        load_column(levels),
        Column("acceptance", "length", [figure_cell(ACCEPTANCE_LENGTH, level) for level in levels]),
        Column("acceptance", "rate", [Cell(percent(level.measured("acceptance_rate"))) for level in levels], 1),
    ]
    return Table(without_empty(columns), [("", _DRAFTS_MEANING)])


def _gpu_table(levels: Sequence[Level]) -> Table:
    group = counted(max(level.gpu.count for level in levels if level.gpu), "GPU")
    joules = [Cell(number(level.measured("joules_per_output_token"))) for level in levels]
    columns = [
        load_column(levels),
        Column(group, POWER.unit, [figure_cell(POWER, level) for level in levels]),
        Column(group, "J/token", joules, 1),
        Column(group, EFFICIENCY.unit, [figure_cell(EFFICIENCY, level) for level in levels], 1),
    ]
    for phase, name in _BOUND_BY.items():
        times = [getattr(level.steps.server_time, phase) if level.steps else None for level in levels]
        active = [level.measured(f"{name}_activity") for level in levels]
        columns.append(Column(phase, "time", [Cell(percent(share)) for share in times], 3))
        columns.append(Column(phase, name, [Cell(percent(share), bar=share or 0) for share in active], 2, phase=phase))
    return Table(without_empty(columns), [*notes_for([]), ("", _GPU_MEANING)])
