"""Why answers start when they do: the idle server's floor, their own prefill, or a queue."""

from dataclasses import dataclass

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.summary import TtftSplit, Verdict
from phasescope.display import milliseconds, percent

_MOST = 0.53  # half, and the error of the idle timings
_MOST_BY_THE_SERVER = 0.6
_FULL_CACHE = 0.85  # on average: a cache that turns requests away still empties a little as each answer ends


@dataclass(frozen=True)
class _Parts:
    """The level's waits, summed."""

    whole_us: int
    floor_us: float
    prefill_us: float
    unknown_us: float  # prefill or queue

    @property
    def queue_us(self) -> float:
        return self.whole_us - self.floor_us - self.prefill_us - self.unknown_us


def _parts(evidence: Evidence) -> _Parts:
    counts = evidence.requests
    prefill_us, unknown_us = float(counts.waits.prefill_us), counts.waits.unreached_us
    if (hit_share := _hit_share(evidence)) is None:
        unknown_us += counts.waits.maybe_prefill_us
    else:
        prefill_us += (1 - hit_share) * counts.waits.maybe_prefill_us
    return _Parts(counts.waits.wait_us + counts.waits.held_us, counts.waits.floor_us, prefill_us, unknown_us)


def _hit_share(evidence: Evidence) -> float | None:
    """How much of the prompts' shared parts came from the cache, where the replies do not say."""
    counts, server = evidence.requests, evidence.server_figures
    hits, misses = counts.waits.like_a_hit, counts.waits.like_a_miss
    if evidence.told_hit_share is not None:  # only the unfinished ones have not said
        return evidence.told_hit_share
    if server and server.cache_hit_share is not None and counts.waits.shared_tokens:
        return min(1, server.cache_hit_share * counts.waits.prompt_tokens / counts.waits.shared_tokens)
    if misses >= 3 and not hits:
        return 0
    return 1 if hits >= 3 and hits > 4 * misses else None


def ttft_split(evidence: Evidence) -> TtftSplit | None:
    parts, waits = _parts(evidence), evidence.requests.waits.waits
    if not parts.floor_us or parts.unknown_us > 0.25 * parts.whole_us:
        return None
    if _holds_whole_answers(evidence) or evidence.idle_was_busy:
        return None
    parts_us = parts.floor_us, parts.queue_us + parts.unknown_us, parts.prefill_us
    return TtftSplit(*(tidy(part_us / waits / US_PER_MS) for part_us in parts_us))


def start_verdict(evidence: Evidence) -> Verdict:
    counts, samples, parts = evidence.requests, evidence.requests, _parts(evidence)
    if not parts.whole_us or not len(samples.ttft_us) + len(samples.unanswered_us):
        return evidence.verdict("unclear", "No request has had its first token yet.")
    most_us = _MOST * parts.whole_us

    def part(part_us: float) -> str:
        mean_ms = part_us / counts.waits.waits / US_PER_MS
        cut_short = len(samples.unanswered_us) > len(samples.ttft_us) / 10  # they count only at their age
        return f"{percent(part_us / parts.whole_us)} of the wait ({'≥ ' * cut_short}{milliseconds(mean_ms)})"

    if counts.waits.held_us > most_us:
        return evidence.verdict("queue", f"{part(counts.waits.held_us)} is for the cap or a connection.", "cap")
    if _holds_whole_answers(evidence):
        return evidence.verdict("unclear", "Answers arrive whole, so the wait includes their decode.")
    if not parts.floor_us:
        return _from_the_server(evidence, "The idle server was not timed")
    if evidence.idle_was_busy:
        return _from_the_server(evidence, "The server was busy when the preflight timed it")
    if parts.floor_us > most_us:
        return _overhead(evidence, part(parts.floor_us))
    if parts.prefill_us > most_us:
        return evidence.verdict("prefill", f"{part(parts.prefill_us)} is what these prompts cost on the idle server.")
    if parts.queue_us - _more_buffering_us(evidence) > most_us:
        reason, problem = _why_queued(evidence, parts.queue_us)
        return evidence.verdict("queue", f"{part(parts.queue_us)} is {reason}.", problem)
    if parts.queue_us > most_us:
        return evidence.verdict("unclear", "A buffer holds first tokens back, which looks the same as a queue.")
    if counts.waits.unreached_us > 0.1 * parts.whole_us:
        return _from_the_server(evidence, "The prompts are far longer than any timed on the idle server")
    if parts.unknown_us > 0.1 * parts.whole_us:
        return _from_the_server(evidence, "It is not known how much of each prompt the server had cached")
    parts_us = parts.floor_us, parts.queue_us + parts.unknown_us, parts.prefill_us
    shares = (percent(part_us / parts.whole_us) for part_us in parts_us)
    return evidence.verdict("unclear", "No part is clearly most: {} overhead, {} queue, {} prefill.".format(*shares))


def _overhead(evidence: Evidence, part: str) -> Verdict:
    idle = evidence.info.idle
    if idle and idle.floor_ms < 50 + 5 * (idle.token_ms or 0) and not evidence.buffered:
        return Verdict("overhead", f"{part} is the normal floor: the path and the model's first step.")
    if idle and (idle.floor_model_ms or 0) > _MOST_BY_THE_SERVER * idle.floor_ms and not evidence.buffered:
        return Verdict("overhead", f"{part} is what the model itself takes over even a tiny prompt.")
    sentence = f"{part} is a floor that a tiny prompt pays on the idle server."
    return evidence.verdict("overhead", sentence, "buffering" if evidence.buffered else None)


def _holds_whole_answers(evidence: Evidence) -> bool:
    gaps = evidence.requests.itl_us
    between_clumps = len(gaps) - evidence.clumped_gaps
    return evidence.buffered and between_clumps < evidence.requests.finished / 2


def _more_buffering_us(evidence: Evidence) -> float:
    """A buffer fills more slowly under load, and so holds first tokens for longer than the floor allows for."""
    gaps, idle = evidence.requests.itl_us, evidence.info.idle
    if not (evidence.buffered and idle):
        return 0
    slower_us = max(0, gaps.total - len(gaps) * (idle.token_ms or 0) * idle.tokens_per_event * US_PER_MS)
    return evidence.requests.waits.waits * slower_us / max(1, len(gaps) - evidence.clumped_gaps)


def _why_queued(evidence: Evidence, queue_us: float) -> tuple[str, str]:
    """More slots help a request that waits for one, and not one that waits behind other prompts."""
    counts, server, slots = evidence.requests, evidence.server_figures, evidence.info.slots
    gaps, behind_share = evidence.requests.itl_us, counts.waits.behind_us / queue_us
    behind = "behind other requests' prefill; more slots would not help", "prefill_queue"
    unexplained = "on top of the idle server's time", "unclear"
    if slots is not None and counts.waits.slotless_us > queue_us / 2:
        return f"for a slot: the server has {slots:,}", "slots"
    if server and (server.kv_usage or 0) >= _FULL_CACHE:
        return f"for room in the KV cache, which is {percent(server.kv_usage)} full", "cache_pressure"
    if behind_share > 0.6:
        return behind
    if len(gaps) and queue_us / counts.waits.waits < 2 * gaps.median() and behind_share < 0.25:
        return "for the running batch to finish its step", "decode"
    if slots is not None:  # there were some to spare
        return behind if behind_share > 0.25 else unexplained
    # A prompt or two may wait for a chunked prefill. A line that stays longer, with prefill half idle, is for slots.
    if server and server.running and (waiting := round(server.waiting or 0)) >= (3 if behind_share > 0.4 else 1):
        return f"for a slot: the server runs {round(server.running):,} and holds {waiting:,}", "slots"
    if behind_share > 0.4:
        return "partly behind other requests' prefill, and may be for a slot", "slots_or_prefill"
    # By Little's law, the mean number in the queue. Where slots are short, someone nearly always waits for one.
    if queue_us / max(1, evidence.length_us) < 0.5:
        return unexplained
    return "for a slot or cache room, not behind prefill", "slots_or_cache"


def _from_the_server(evidence: Evidence, lack: str) -> Verdict:
    counts, readings, server = evidence.requests, evidence.whole.server, evidence.server_figures
    queued = prefilling = 0.0
    if counts.waits.timed_wait_us:
        queued, prefilling = (
            us / counts.waits.timed_wait_us for us in (counts.waits.timed_queue_us, counts.waits.timed_prefill_us)
        )
    elif readings.prefill_s.total:
        queue_us, prefill_us = readings.queue_s.total * 1e6, readings.prefill_s.total * 1e6
        whole_us = max(counts.waits.wait_us, queue_us + prefill_us)
        queued, prefilling = queue_us / whole_us, prefill_us / whole_us
    if server and server.waiting and server.waiting >= 1 and readings.waiting.readings >= 3:
        waiting_here = max(1, counts.waits.wait_us) / max(1, evidence.length_us)  # the mean number, by Little's law
        queued = max(queued, min(1, server.waiting / waiting_here))
    if queued > _MOST_BY_THE_SERVER:
        sentence = f"{percent(queued)} of the wait is in the server's queue, by its own figures."
        return evidence.verdict("queue", sentence, "slots_or_prefill")
    # A server's prefill time includes the model's first step, and the other prompts in the same batch.
    gaps = evidence.requests.itl_us
    first_steps_us = counts.waits.floor_us or (2 * gaps.median() * counts.waits.waits if len(gaps) else 0)
    prefilling -= first_steps_us / max(1, counts.waits.wait_us)
    if prefilling > _MOST_BY_THE_SERVER and counts.waits.wait_alone_us > 0.7 * counts.waits.wait_us:
        return evidence.verdict(
            "prefill", f"{percent(prefilling)} of the wait is prefill, by the server's own figures."
        )
    return evidence.verdict("unclear", f"{lack}, so the wait cannot be split.")
