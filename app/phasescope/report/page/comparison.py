"""The page that sets runs side by side."""

from collections.abc import Sequence
from pathlib import PurePath

from phasescope.analysis.compare.comparison import Comparison
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.live.curve import curve_of
from phasescope.display import plain
from phasescope.report import wording
from phasescope.report.differences import compared_levels_table, outcome_text, run_text, scope_text
from phasescope.report.gate import LETTERS, gate_doubts, gate_faults, gate_text
from phasescope.report.page.markup import Html, document, glossary, html_table, masthead, notice, section, tag
from phasescope.report.page.plot import RUN_INKS
from phasescope.report.page.tradeoff import Curve, speed_figure, wait_figure


def comparison_page(comparison: Comparison, runs: Sequence[NamedRun]) -> str:
    curves = [
        Curve(_name(index, run), f"run{index % RUN_INKS}", curve_of(run.summary.levels))
        for index, run in enumerate(runs)
    ]
    charts = [tag("div.card", each) for each in (speed_figure(curves), wait_figure(curves)) if each]
    key = [
        tag("li", tag(f"span.letter.{curve.ink}", letter), tag("b", plain(run.title)), tag("span", run_text(run)))
        for letter, curve, run in zip(LETTERS, curves, runs, strict=False)
    ]
    header = tag(
        "header",
        masthead("comparison", ""),
        tag("h1", _title(comparison)),
        tag("p.lede", " ".join(outcome_text(comparison, runs, run) for run in range(1, len(runs)))),
        (tag("p.lede", text) for text in scope_text(comparison)),
        tag("ul.runs", key),
        _notices(comparison),
    )
    simulated = any(run.summary.target.simulated for run in runs)
    return document(
        f"{f'{wording.SIMULATED} · ' * simulated}{' vs '.join(plain(run.title) for run in runs)} · phasescope",
        header,
        section(
            "The trade-off",
            "Each point is one load. A higher curve gives more throughput at the same speed for each user.",
            tag("div.cards.of2", charts) if charts else None,
        ),
        section(
            "Level by level",
            "Each run against A at the same load.",
            html_table(compared_levels_table(comparison, runs)),
        ),
        tag("footer", glossary()),
    )


def _name(index: int, run: NamedRun) -> str:
    return plain(run.summary.label, 40) or LETTERS[index]


def _notices(comparison: Comparison) -> list[Html]:
    notices = []
    gate = comparison.gate
    if gate and gate.passed:
        notices.append(notice("good", "Gate", gate_text(gate)))
    elif gate:
        faults = [tag("li", fault) for fault in gate_faults(gate)]
        notices.append(notice("bad", "Gate", gate_text(gate), tag("ul", faults)))
    if gate and gate.doubts:
        notices.append(notice("caution", "In doubt", tag("ul", (tag("li", doubt) for doubt in gate_doubts(gate)))))
    if comparison.warnings:
        cautions = [tag("li", plain(warning.message)) for warning in comparison.warnings]
        notices.append(notice("caution", "Warnings", tag("ul", cautions)))
    return notices


def _title(comparison: Comparison) -> str:
    names = [run.label or PurePath(run.name).name for run in comparison.runs]
    if len(set(names)) < len(names):  # only their folders tell them apart
        names = [run.name for run in comparison.runs]
    first, second, *others = (plain(name, 60) for name in names)
    if others:
        return f"{len(others) + 1} runs against {first}"
    parts = [part for _, part in comparison.shared_levels(1)]
    judgements = {each.judgement for part in parts for each in part.differences.values()}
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
    return f"No clear difference between {first} and {second}"
