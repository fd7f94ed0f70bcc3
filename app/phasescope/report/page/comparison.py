"""The page that sets runs side by side."""

from collections.abc import Sequence

from phasescope.analysis.compare.comparison import Comparison, Run, pairs
from phasescope.analysis.figures.derived import all_failed
from phasescope.display import plain
from phasescope.report import wording
from phasescope.report.differences import (
    LETTERS,
    comparison_sheet,
    gate_faults,
    gate_text,
    outcome_text,
    run_text,
    scope_text,
)
from phasescope.report.page.markup import document, masthead, notice, section, table, tag
from phasescope.report.page.terms import terms
from phasescope.report.page.tradeoff import Curve, speed_figure, wait_figure

_INKS = 6


def comparison_page(comparison: Comparison, runs: Sequence[Run]) -> str:
    curves = [Curve(LETTERS[index], f"run{index % _INKS}", run.snapshot.curve) for index, run in enumerate(runs)]
    charts = [tag("div.card", each) for each in (speed_figure(curves), wait_figure(curves)) if each]
    key = (
        tag("li", tag(f"span.letter.{curve.ink}", curve.name), tag("b", plain(run.name)), tag("span", run_text(run)))
        for curve, run in zip(curves, runs, strict=True)
    )
    gate = comparison.gate
    faults = tag("ul", (tag("li", fault) for fault in gate_faults(gate))) if gate and not gate.passed else None
    cautions = [tag("li", plain(warning.message)) for warning in comparison.warnings]
    header = tag(
        "header",
        masthead("comparison", ""),
        tag("h1", _title(comparison)),
        tag("p.lede", " ".join(outcome_text(comparison, run) for run in range(1, len(runs)))),
        (tag("p.lede", text) for text in scope_text(comparison)),
        tag("ul.runs", key),
        notice("good" if gate.passed else "bad", "Gate", gate_text(gate), faults) if gate else None,
        notice("caution", "Take care", tag("ul", cautions)) if cautions else None,
    )
    simulated = any(run.summary.target.simulated for run in runs)
    return document(
        f"{f'{wording.SIMULATED} · ' * simulated}{' vs '.join(plain(run.name) for run in runs)} · phasescope",
        header,
        section(
            "The trade-off",
            "Each point is one load. A higher curve gets more out of the server at the same speed for its users.",
            tag("div.cards.of2", charts) if charts else None,
        ),
        section("Level by level", "Each run against A at the same load.", table(comparison_sheet(comparison, runs))),
        tag("footer", terms()),
    )


def _title(comparison: Comparison) -> str:
    first, second, *others = (plain(run.name, 60) for run in comparison.runs)
    if others:
        return f"{len(others) + 1} runs against {first}"
    sides = [side for _, _, side in pairs(comparison.levels, 1)]
    judgements = {each.judgement for side in sides for each in side.differences.values()}
    if any(all_failed(side.requests) for side in sides):
        return f"{second} failed at a load shared with {first}"
    if not judgements:
        return f"{first} and {second} have no measured load in common"
    if any(warning.kind == "workloads_differ" for warning in comparison.warnings):
        return f"{first} and {second} ran different workloads"
    if {"better", "worse"} <= judgements:
        return f"{second} is faster than {first} in some ways, and slower in others"
    if judgements & {"better", "worse"}:
        return f"Where they clearly differ, {second} is {'faster' if 'better' in judgements else 'slower'} than {first}"
    return f"No clear difference between {first} and {second}"
