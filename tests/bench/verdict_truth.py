"""A run's true causes, from the scheduler's accounts and the faults that were put in."""

from collections import Counter

from phasescope.workload.text import MIN_WORDS
from tests.bench.verdict_runs import TEMPLATE_TOKENS

NONE = "none"  # no listed cause, so that only `unclear` is right


def _majority(parts):
    name, largest = max(parts.items(), key=lambda part: part[1], default=(NONE, 0))
    return name if largest > sum(parts.values()) / 2 else NONE


def _largest(parts):
    return max(parts, key=parts.get, default=NONE)


def _client_was_late(run, from_s):
    return (run.lateness.own_s(run.end_s) - run.lateness.own_s(from_s)) <= 0.75 * (run.end_s - from_s)


def start_parts_s(run, from_s):
    """The summed waits by cause, and the queue's share of them by what was waited for."""
    first_step_s = run.setup.hardware.prefill_s([(0, MIN_WORDS + TEMPLATE_TOKENS)])
    parts, queue = Counter(), Counter()
    for trip in run.trips:
        if trip.written_s < from_s:
            continue
        accounts, left_s = trip.accounts, min([*trip.arrivals_s[:1], run.end_s]) - trip.written_s
        waits = {
            "batch_limit": accounts.slot_wait_s,
            "kv_cache": accounts.cache_wait_s,
            "prefill": accounts.prefill_wait_s,
            "step": accounts.decode_wait_s,
        }
        own_s = trip.token_times_s[0] if trip.token_times_s else run.pauses.own_s(run.end_s)
        waits[NONE] = max(0, run.pauses.wall_s(own_s) - trip.written_s - (own_s - trip.sent_s))
        step_s = min(first_step_s, accounts.prefill_s)
        # In the order in which they pass, since the end of the run may cut the wait short.
        for name, span_s in (
            ("overhead", accounts.overhead_s),
            ("queue", sum(waits.values())),
            ("overhead", step_s),
            ("prefill", accounts.prefill_s - step_s),
            ("overhead", left_s),  # the way back: the network, and a proxy's buffer
        ):
            parts[name] += min(span_s, left_s)
            left_s -= min(span_s, left_s)
        queue.update(waits)
    return parts, queue


def stream_parts_s(run, from_s):
    """The time spent streaming, what others' prefill took of it, and the time lost in stalls by cause."""
    streaming_s, prefill_s, lost = 0, 0, Counter()
    for trip in run.trips:
        times_s = [run.pauses.wall_s(own_s) for own_s in trip.token_times_s]
        for index in range(1, len(times_s)):
            if not from_s <= times_s[index] < run.end_s:
                continue
            now, before = trip.ledger[index], trip.ledger[index - 1]
            step_s, stalled_s, preempted_s = now[0] - before[0], now[1] - before[1], now[2] - before[2]
            gap_s = times_s[index] - times_s[index - 1] + trip.hiccups_s.get(index, 0)
            streaming_s += gap_s
            prefill_s += stalled_s
            if gap_s > max(3 * step_s, step_s + 0.04):
                lost["interference"] += stalled_s
                lost["cache_pressure"] += preempted_s
                lost[NONE] += gap_s - step_s - stalled_s - preempted_s
    return streaming_s, prefill_s, lost


def true_causes(run, from_s):
    """Of the start, of the stream, and what the queue mostly waited for."""
    if _client_was_late(run, from_s):
        return "client", "client", NONE
    parts, queue = start_parts_s(run, from_s)
    streaming_s, prefill_s, lost = stream_parts_s(run, from_s)
    if run.setup.buffered_events > 1:
        stream = "buffering"
    elif prefill_s > streaming_s / 4:
        stream = "interference"
    else:
        stream = "decode" if lost.total() < 0.03 * streaming_s else _majority(lost)
    return _largest(parts), stream, _largest(queue)
