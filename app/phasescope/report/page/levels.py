"""Each level's distributions and verdicts, and where its wait went."""

from collections.abc import Sequence

from phasescope.analysis.compare.differences import panel_changes
from phasescope.analysis.figures.derived import split_parts_ms
from phasescope.analysis.figures.summary import Level, Verdict
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.analysis.live.story import story
from phasescope.display import milliseconds, number, percent, plain
from phasescope.report import wording
from phasescope.report.page.distributions import itl_figure, shared_axis, ttft_figure
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import legend

_MAX_OPEN = 4
_PARTS = {"overhead": "a floor that any request pays", "queue": "waiting its turn", "prefill": "reading the prompt"}
_TTFT_LIMITS = {"ttft": "SLO"}
_GAP_LIMITS = {"itl": "ITL SLO", "stall": "stall SLO", "tpot": "TPOT SLO"}


def level_cards(snapshot: Snapshot, featured: int | None) -> list[Html]:
    levels, panels = snapshot.levels, snapshot.level_panels
    ttft_axis = shared_axis(
        (shape for each in panels for shape in (each.ttft, each.waiting)),
        (limit for level in levels for limit in _limits(level, _TTFT_LIMITS).values()),
    )
    itl_axis = shared_axis(
        (each.itl for each in panels), (limit for level in levels for limit in _limits(level, _GAP_LIMITS).values())
    )
    cards, before = [], None
    for index, (level, now) in enumerate(zip(levels, panels, strict=True)):
        if now.ttft_ms is None and level.itl_ms is None:
            continue
        start = ttft_figure(now, before, ttft_axis, _limits(level, _TTFT_LIMITS))
        stream = itl_figure(now, before, itl_axis, _limits(level, _GAP_LIMITS))
        moved = story(before, now, panel_changes(before, now)) if before and level.tokens.output else ""
        phases = tag(
            "div.pair",
            tag("div", start, _verdict("Start", level.diagnosis.start, "prefill")),
            tag("div", stream, _verdict("Stream", level.diagnosis.stream, "decode")),
        )
        shown = len(levels) <= _MAX_OPEN or index in (featured, len(levels) - 1)
        body = tag("p.story", plain(moved)) if moved else None, phases
        cards.append(tag("details.card", _title(level), body, open="" if shown else None))
        before = now
    return cards


def wait_split(levels: Sequence[Level]) -> Html | None:
    rows = []
    for level in levels:
        if split := level.diagnosis.ttft_split:
            parts_ms = split_parts_ms(split)
            total_ms = sum(parts_ms.values())
            bar = (
                tag(
                    f"i.{name}",
                    tag("span", milliseconds(part_ms)),
                    style=f"width:{part_ms / total_ms:.2%}",
                    title=f"{name}: {milliseconds(part_ms)}",
                )
                for name, part_ms in parts_ms.items()
                if part_ms
            )
            rows += [tag("span", plain(level.label)), tag("div.stack", bar), tag("b", milliseconds(total_ms))]
    key = legend(*((name, f"{name}: {meaning}") for name, meaning in _PARTS.items()))
    return tag("div.card", tag("div.split", rows), key) if rows else None


def _limits(level: Level, labels: dict[str, str]) -> dict[str, float]:
    limits_ms = level.slo.limits_ms if level.slo else {}
    return {label: limits_ms[name] for name, label in labels.items() if name in limits_ms}


def _title(level: Level) -> Html:
    slo, causes = level.slo, (wording.cause_text(getattr(level.diagnosis, phase)) for phase in wording.PHASES)
    facts = [
        f"{'~' * (level.tokens.counted_by == 'estimate')}{number(level.throughput.output_tok_s)} tok/s",
        "start: {} · stream: {}".format(*causes),
        *([] if level.settled else ["had not settled"]),
    ]
    badge = None
    if slo and slo.met is not None:
        badge = tag(
            f"span.badge.{'good' if slo.met else 'bad'}",
            f"SLO {'met' if slo.met else 'missed'} · {percent(slo.attainment)}",
        )
    return tag("summary", tag("h3", plain(level.label)), tag("span.facts", " · ".join(facts)), badge)


def _verdict(phase: str, verdict: Verdict, ink: str) -> Html:
    remedies = [
        tag(
            "li",
            f"Try: {remedy.pattern} ",
            tag("code", remedy.flag) if remedy.flag else None,
            tag("small", f"Price: {remedy.price}."),
        )
        for remedy in verdict.remedies
    ]
    cause = tag(f"b.{'dim' if verdict.cause == 'unclear' else ink}", f"{phase}: {wording.cause_text(verdict)}.")
    return tag("div.verdict", tag("p", cause, f" {plain(verdict.evidence)}"), tag("ul", remedies) if remedies else None)
