"""The page that sets runs side by side."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from phasescope.analysis.compare.comparison import Comparison
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.figures.catalog import EFFICIENCY
from phasescope.analysis.live.curve import curve_of
from phasescope.display import dotted, plain
from phasescope.report import wording
from phasescope.report.charts import Curve
from phasescope.report.comparison import (
    compared_energy_table,
    compared_levels_table,
    outcome_text,
    run_text,
    scope_text,
)
from phasescope.report.gate import LETTERS, gate_doubts, gate_faults, gate_text
from phasescope.report.page.markup import (
    Html,
    bullets,
    document,
    html_table,
    masthead,
    notice,
    section,
    tag,
    tag_unless_empty,
)
from phasescope.report.page.plot import RUN_INKS
from phasescope.report.page.tradeoff import trade_off_section


def comparison_page(comparison: Comparison, runs: Sequence[NamedRun]) -> str:
    curves = []
    key = []
    for index, (letter, run) in enumerate(zip(LETTERS, runs, strict=False)):
        ink = f"run{index % RUN_INKS}"
        curves.append(Curve(plain(run.summary.label, 40) or letter, ink, curve_of(run.summary.levels)))
        key.append(tag("li", tag(f"span.letter.{ink}", letter), tag("b", plain(run.title)), tag("span", run_text(run))))
    header = [
        masthead("comparison", ""),
        tag("h1", _title(comparison)),
        tag("p.lede", " ".join(outcome_text(comparison, runs, run) for run in range(1, len(runs)))),
        tag_unless_empty("p.lede", scope_text(comparison)),
        tag("ul.runs", key),
        *_notices(comparison),
    ]
    simulated = any(run.summary.target.simulated for run in runs)
    title = dotted([wording.SIMULATED * simulated, " vs ".join(plain(run.title) for run in runs), "phasescope"])
    table = html_table(compared_levels_table(comparison, runs))
    levels = section("Level by level", "Each run against A at the same load.", table)
    energy = compared_energy_table(comparison, runs)
    gloss = "What the GPUs drew, and the output tokens for each joule."
    power = section("Power", gloss, html_table(energy)) if energy else None
    return document(title, header, trade_off_section(curves), levels, power)


def _notices(comparison: Comparison) -> Iterator[Html]:
    gate = comparison.gate
    if gate:
        yield notice("good" if gate.passed else "bad", "Gate", gate_text(gate), bullets(gate_faults(gate)))
    if gate and gate.doubts:
        yield notice("caution", "In doubt", bullets(gate_doubts(gate)))
    if comparison.warnings:
        yield notice("caution", "Warnings", bullets(plain(warning.message) for warning in comparison.warnings))


def _title(comparison: Comparison) -> str:
    names = [run.label or PurePath(run.name).name for run in comparison.runs]
    if len(set(names)) < len(names):  # only their folders tell them apart
        names = [run.name for run in comparison.runs]
    first, second, *others = (plain(name, 60) for name in names)
    if others:
        return f"{len(others) + 1} runs against {first}"
    parts = [part for _, part in comparison.shared_levels(1)]
    judged = {(key == EFFICIENCY.key, each.judgement) for part in parts for key, each in part.differences.items()}
    judgements = {judgement for of_energy, judgement in judged if not of_energy}
    energy = {judgement for of_energy, judgement in judged if of_energy} & {"better", "worse"}
    if any(part.requests.all_failed for part in parts):
        return f"{second} failed at a load shared with {first}"
    if not judgements:
        return f"{first} and {second} have no measured load in common"
    if any(warning.kind == "workloads_differ" for warning in comparison.warnings):
        return f"{first} and {second} ran different workloads"
    if any(part.warm_cache for part in parts):
        return f"{first} and {second} found the prefix cache in different states"
    if {"better", "worse"} <= judgements:
        return f"{second} is faster than {first} in some ways, and slower in others"
    if "better" in judgements:
        return f"Where they clearly differ, {second} is faster than {first}"
    if "worse" in judgements:
        return f"Where they clearly differ, {second} is slower than {first}"
    if len(energy) == 1:
        return f"{second} takes {'less' if 'better' in energy else 'more'} energy than {first} for each token"
    if energy:
        return f"{second} takes less energy than {first} at some loads, and more at others"
    return f"No clear difference between {first} and {second}"
