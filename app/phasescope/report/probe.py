"""The probe's result, as JSON's shape and as plain text."""

import shlex
from collections.abc import Sequence

from phasescope.analysis.figures.catalog import ESSENTIAL
from phasescope.display import DASH, milliseconds, number, plain
from phasescope.probe.figures import Probe
from phasescope.probe.procedure import ProbeSummary
from phasescope.report.columns import Cell, Column, Table, without_empty
from phasescope.report.figure_tables import levels_table
from phasescope.report.terminal import MIN_WIDTH, as_text, grid, paragraph, phrases
from phasescope.report.wording import SIMULATED, SIMULATED_MEANING

_BAR_CELLS = 10
_EIGHTHS = " ▏▎▍▌▋▊▉"
_TELLING_CHANGE = 1.25  # the probe's single streams differ by less than this through noise alone
_NOTICEABLE_STALL_MS = 40  # a busy machine adds as much to a gap
_MOST_OF_A_PREFILL = 0.7  # in two chunks or more, the longest gap would be about half of it or less


def probe_table(summary: ProbeSummary, width: int, ascii_only: bool = False) -> str:
    width = max(width, MIN_WIDTH)
    target = summary.target
    probe = summary.probe
    context = f"context {target.context_tokens:,}" if target.context_tokens else ""
    heading = phrases(
        ["phasescope probe", plain(f"{target.model} @ {target.url}"), target.server or "", context], width
    )
    if target.simulated:
        heading += paragraph(f"{SIMULATED}: {SIMULATED_MEANING}", width)
    findings = {
        "Overhead": _overhead(probe),
        "Prefill": _prefill(probe),
        "Decode": _speed(probe.decode_tok_s, "for one stream, after", probe.decode_at_tokens),
        "Prefix cache": _cache(probe),
        "Stall": _stall(probe),
    }
    notes = list(probe.notes)
    if probe.counted_by == "estimate":
        notes.append("The server gives no usage, so a word of the prompt and an event each count as one token.")
    blocks = [
        heading,
        [line for name, text in findings.items() for line in paragraph(text or DASH, width, name.ljust(14))],
        grid(_curves(probe, ascii_only), width) if probe.curve else [],
        paragraph(_meaning(probe), width),
        ["Under load", *grid(levels_table(summary.levels), width)] if summary.levels else [],
        paragraph(_next_step(summary), width),
        [line for note in notes for line in paragraph(plain(note, 1000), width, "! ")],
    ]
    return as_text(blocks, ascii_only)


def _next_step(summary: ProbeSummary) -> str:
    if not summary.recording:
        return ""
    path = plain(summary.recording)
    return f"Recorded in {path}. To predict the limit: phasescope predict {shlex.quote(path)} --slo ttft=1s,tpot=50ms"


def _overhead(probe: Probe) -> str:
    if not probe.overhead_ms:
        return ""
    return f"{milliseconds(probe.overhead_ms)} to the first token of a tiny prompt"


def _speed(tok_s: float | None, where: str, tokens: int | None) -> str:
    if not tok_s:
        return ""
    return f"{number(tok_s)} tok/s {where} a prompt of {tokens:,} tokens"


def _prefill(probe: Probe) -> str:
    if probe.curve and not probe.prefill_tok_s:
        return f"lost in the noise, up to {probe.curve[-1].input_tokens:,} tokens"
    return _speed(probe.prefill_tok_s, "for", probe.prefill_at_tokens)


def _cache(probe: Probe) -> str:
    trial = probe.cache
    if not trial:
        return ""
    verdict = {True: "works", False: "no sign of one", None: "unclear"}[probe.prefix_cache]
    usage = ""
    if trial.cached_tokens is not None:
        usage = f" (the server reports {trial.cached_tokens:,} cached)"
    times = f"{milliseconds(trial.first_ttft_ms)}, then in {milliseconds(trial.repeat_ttft_ms)}"
    return f"{verdict}: {trial.input_tokens:,} tokens started in {times}{usage}"


def _stall(probe: Probe) -> str:
    trial = probe.stall
    if not trial:
        return ""
    return (
        f"{milliseconds(trial.longest_gap_ms)} was a stream's longest gap beside a prompt of "
        f"{trial.input_tokens:,} tokens; {milliseconds(trial.usual_gap_ms)} is usual"
    )


def _curves(probe: Probe, ascii_only: bool) -> Table:
    columns = [
        Column("Prompt", "tokens", [Cell(f"{point.input_tokens:,}") for point in probe.curve]),
        Column("", "TTFT", [Cell(milliseconds(point.ttft_ms)) for point in probe.curve]),
    ]
    blanks = False
    for phase in ("prefill", "decode"):
        ours = [getattr(point, f"{phase}_tok_s") for point in probe.curve]
        theirs = [getattr(point, f"server_{phase}_tok_s") for point in probe.curve]
        group = phase.capitalize()
        blanks = blanks or None in ours
        columns += [
            Column(group, "tok/s", [Cell(number(speed)) for speed in ours]),
            Column(group, "", _bars(ours, ascii_only), priority=ESSENTIAL + 2, words=True),
            Column(group, "server's", [Cell(number(speed)) for speed in theirs], priority=ESSENTIAL + 1),
        ]
    notes = []
    if blanks:
        notes.append(("", f"{DASH} could not be told from noise or from the overhead"))
    return Table(without_empty(columns), notes)


def _bars(speeds: Sequence[float | None], ascii_only: bool) -> list[Cell]:
    fastest = max(speed or 0 for speed in speeds)
    if not fastest:
        return [Cell() for _ in speeds]
    eighths = [round((speed or 0) / fastest * _BAR_CELLS * 8) for speed in speeds]
    if ascii_only:
        return [Cell("#" * round(length / 8)) for length in eighths]
    return [Cell("█" * (length // 8) + _EIGHTHS[length % 8].strip()) for length in eighths]


def _meaning(probe: Probe) -> str:
    sentences = []
    if probe.prefill_tok_s and probe.decode_tok_s and probe.prefill_tok_s > probe.decode_tok_s:
        ratio = number(probe.prefill_tok_s / probe.decode_tok_s)
        sentences.append(f"One token of an answer takes as long as {ratio} of a prompt.")
    paced = [(point.input_tokens, point.decode_tok_s) for point in probe.curve if point.decode_tok_s]
    if paced and paced[0][1] > _TELLING_CHANGE * paced[-1][1]:
        slowing = paced[0][1] / paced[-1][1]
        sentences.append(f"After {paced[-1][0]:,} tokens of context, decode runs {slowing:.1f}× more slowly.")
    trial = probe.stall
    if trial and probe.overhead_ms is not None:
        added_ms = trial.longest_gap_ms - trial.usual_gap_ms
        prefill_ms = trial.ttft_ms - probe.overhead_ms
        if added_ms < max(2 * trial.usual_gap_ms, _NOTICEABLE_STALL_MS):
            sentences.append("That long prompt hardly disturbed the other stream.")
        elif added_ms > _MOST_OF_A_PREFILL * prefill_ms:
            sentences.append(
                "A long prompt freezes other streams for most of its prefill; "
                "try chunked prefill or separate prefill workers, and probe again."
            )
        else:
            sentences.append("A long prompt stalls other streams, but for only a part of its prefill at a time.")
    return " ".join(sentences)
