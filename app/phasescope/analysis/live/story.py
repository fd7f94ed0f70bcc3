"""One sentence on what the last move did."""

from phasescope.analysis.live.snapshot import Change, Panels
from phasescope.display import change_text, milliseconds, number, percent


def story(before: Panels | None, after: Panels, changes: dict[str, Change]) -> str:
    throughput = after.figures.throughput
    if not after.figures.tokens.output:
        return f"{after.label}: waiting for the first token."
    if before is None or "output_tok_s" not in changes:
        start = f", answers start after {milliseconds(after.ttft_ms.p50)}" if after.ttft_ms else ""
        each = f", {number(throughput.per_user_tok_s)} for each user" if throughput.per_user_tok_s else ""
        return f"{after.label}: {number(throughput.output_tok_s)} tok/s in all{each}{start}."
    tail = "p50" if "ttft_ms.p95" in before.thin | after.thin else "p95"
    parts = []
    if (change := changes["output_tok_s"]).clear:
        parts.append(f"throughput {change_text(change.ratio - 1)}")
    else:
        parts.append("throughput about the same" if "output_tok_s" in after.figures.noise else "measuring throughput")
    if (start_change := changes.get(f"ttft_ms.{tail}")) and start_change.clear:
        parts.append(f"TTFT {tail} {'≥ ' if tail in after.at_least else ''}{change_text(start_change.ratio - 1)}")
    if (pace := changes.get("per_user_tok_s")) and pace.clear:
        parts.append(f"each user {percent(abs(pace.ratio - 1))} {'faster' if pace.better else 'slower'}")
    if len(parts) < 3 and (stalls := changes.get("itl_ms.p99")) and stalls.clear and not 0.67 < stalls.ratio < 1.5:
        parts.append(f"ITL p99 {change_text(stalls.ratio - 1)}")
    return f"{_move(before.label, after.label)}: {', '.join(parts)}."


def _move(before: str, after: str) -> str:
    """Says a shared unit once, as in "16 → 32 users"."""
    (old, _, old_rest), (_, _, new_rest) = before.partition(" "), after.partition(" ")
    if before == after:
        return f"{after}, again"
    return (
        f"{old} → {after}"
        if old_rest.replace("users", "user") == new_rest.replace("users", "user")
        else f"{before} → {after}"
    )
