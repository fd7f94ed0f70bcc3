"""What a level's verdicts are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from phasescope.analysis.diagnosis.ceilings import Ceiling, context_tokens
from phasescope.analysis.figures.signals import server_figures, speculation_figures
from phasescope.analysis.figures.summary import Figures, ServerFigures, SpeculationFigures
from phasescope.analysis.fold.counters import Counters, TimeSlice
from phasescope.events import IdleTimings
from phasescope.profile.model import Setting
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engines import engine_named
from phasescope.steps.accounts import StepAccounts, WaitAccounts
from phasescope.steps.detection import CLUMP_US
from phasescope.steps.timeline import STEPS_SEEN_SHARE

FEWEST_GAPS = 20  # fewer say nothing about a stream
SMALLEST_CHUNK = 64  # smaller ones cost more in steps than they save
CHUNKED_SHARE = 0.3  # prompts are chunked if this share of the steps that hold one do not end one

# A cache turns requests away once it has no room for one more. It is never full on average, since answers end.
_FULL_CACHE = 0.92
_NEARLY_EMPTY_CACHE = 0.25
_MOST_ACCEPTED_TOKENS = 6  # in a mean step of speculative decoding
_FEWEST_ABSENCES = 3
_FEWEST_READINGS = 3
# This share of readings may catch a full batch between one request's end and the next one's start, or still filling.
_REFILLING_SHARE = 0.4


def shows_chunks(steps: StepAccounts) -> bool:
    return steps.chunk_steps > CHUNKED_SHARE * steps.prompt_steps


def config_as_shown(config: SchedulerConfig, totals: TimeSlice) -> SchedulerConfig:
    """Where the server does not say whether it caches prefixes, the prompts that shared one show it."""
    if config.prefix_cache is not None or not totals.waits.shared_tokens:
        return config
    counted_hits = totals.of_class(None).cached_tokens or totals.server.cache_hits.total
    return replace(config, prefix_cache=bool(counted_hits) or not totals.waits.missed_us)


@dataclass(frozen=True)
class Evidence:
    """One level's counters, with the requests in flight counted as if the run stopped now."""

    totals: TimeSlice
    figures: Figures
    length_us: int
    setting: Setting
    server: str | None
    config: SchedulerConfig
    idle: IdleTimings | None
    aligned: bool  # the requests' times are on one clock; some other tools' files do not say when each began
    classes: Sequence[Figures] = ()
    ceilings: Sequence[Ceiling] = ()  # of all the run's levels, once it is over
    replicas: int = 1  # whose accounts are summed here. Batches, limits and `config` are then those of each.
    by_timing: bool = False  # so a few requests may be counted for the wrong replica

    @cached_property
    def requests(self) -> Counters:
        return self.totals.of_class(None)

    @cached_property
    def metrics(self) -> ServerFigures | None:
        return server_figures(self.totals.server)

    @cached_property
    def speculation(self) -> SpeculationFigures | None:
        return speculation_figures(self.totals.server)

    @property
    def steps(self) -> StepAccounts:
        return self.totals.steps

    @property
    def waits(self) -> WaitAccounts:
        return self.totals.waits

    @property
    def idle_was_busy(self) -> bool:
        """The run beat the idle timings, or the server had other requests then, so they were not used."""
        return self.idle is not None and bool(self.waits.without_idle or self.idle.other_requests)

    @property
    def other_requests(self) -> float:
        """Other people's in the batch, if they are enough to matter."""
        return (self.metrics.other_requests or 0) if self.metrics and self.metrics.is_shared else 0

    @property
    def shows_steps(self) -> bool:
        steps = self.steps
        if not steps.decode_steps or (self.config.replicas or 1) > 1 or self.buffered or not self.aligned:
            return False
        return steps.tokens_in_step > STEPS_SEEN_SHARE * steps.tokens

    @property
    def stream_interval(self) -> float | None:
        """The tokens in an event, if each stream sends several steps' tokens at once, at its own time.

        Speculative decoding also puts several in an event, but all streams get theirs in the same step.
        """
        tokens = self.figures.tokens
        if not tokens.several_per_event or self.config.speculative:
            return None
        if self.shows_steps and (tokens.per_event or 0) <= _MOST_ACCEPTED_TOKENS:
            return None
        return tokens.per_event

    @property
    def batch_mean(self) -> float:
        return self.steps.gaps / max(1, self.steps.decode_steps)

    @cached_property
    def clumped_gaps(self) -> int:
        values_us, how_many = self.requests.itl_us.points()
        return int(how_many[values_us < CLUMP_US].sum())

    @property
    def unclumped_gaps(self) -> int:
        return len(self.requests.itl_us) - self.clumped_gaps

    @cached_property
    def clumped(self) -> bool:
        """Most events come with the one before, and neither a fast server nor speculative decoding explains it."""
        gaps = self.requests.itl_us
        if not len(gaps) or gaps.median() >= CLUMP_US or self.config.speculative:
            return False
        # A buffer fills at its own time for each stream, but a step gives all streams their clumps at once.
        if self.batch_mean >= 3 and self.steps.tokens_in_step > 0.9 * self.steps.tokens:
            return False
        # An answer that is held whole has no long gaps: all of its time is before the first event.
        return gaps.total / len(gaps) > 4 * gaps.median() or self.waits.wait_us > 100 * gaps.total

    @property
    def buffered(self) -> bool:
        return self.idle is not None and self.idle.is_buffered and self.clumped

    @property
    def preemptions(self) -> int | None:
        return self.metrics.preemptions if self.metrics else None

    @property
    def kv_usage(self) -> float | None:
        return self.metrics.kv_usage if self.metrics else None

    @property
    def cache_is_full(self) -> bool | None:
        """None if the server does not say."""
        if self.preemptions:
            return True
        if self.metrics is None or self.metrics.kv_usage is None:
            return None
        running = max(2, (self.metrics.running or 0) / self.replicas or self.batch_mean)
        return self._claimed_cache(self.metrics.kv_usage) * (running + 1) / running >= _FULL_CACHE

    @property
    def cache_is_nearly_empty(self) -> bool:
        return self.kv_usage is not None and self.kv_usage < _NEARLY_EMPTY_CACHE and not self.cache_is_full

    @property
    def reserves_answers(self) -> bool:
        return bool(engine_named(self.server).assumed(self.config).reserves_answers)

    def _claimed_cache(self, usage: float) -> float:
        """With the room that some engines keep for the rest of each answer, which their gauge leaves out."""
        answers = self.figures.output_length
        if not (self.reserves_answers and answers and answers.mean):
            return usage
        return usage * (1 + answers.mean / 2 / context_tokens(self.figures))

    @property
    def batch_limit(self) -> int | None:
        """As the server reports it, for all replicas together."""
        return self.config.batch_limit and self.config.batch_limit * (self.config.replicas or 1)

    @property
    def reported_ceiling(self) -> int | None:
        """The most requests that the server reported running, if it ran that many whenever others waited."""
        running = self.totals.server.running_with_a_queue
        if len(running) < _FEWEST_READINGS:
            return None
        usual, most = running.quantiles([_REFILLING_SHARE, 1])
        return round(most) if round(usual) >= most else None

    @property
    def batch_ceiling(self) -> int:
        """The size at which the batch stops growing."""
        return self.reported_ceiling or int(self.waits.largest_batch) + round(self.other_requests / self.replicas)

    @property
    def streams_were_preempted(self) -> bool:
        """By the server's count, or else because streams left the batch and came back only when others ended."""
        if self.preemptions is not None:
            return self.preemptions > 0
        if self.cache_is_full is not None and not self.reserves_answers:
            return self.cache_is_full
        steps = self.steps
        if steps.absences < _FEWEST_ABSENCES or not self.shows_steps:
            return False
        chance = steps.steps_after_an_end / steps.decode_steps
        return steps.absences_after_an_end / steps.absences > (2 + chance) / 3

    @property
    def server_queue_us(self) -> float | None:
        """The level's waits in the server's own queue, by what it says. None if it says nothing."""
        waits = self.waits
        if waits.told_wait_us:
            return waits.wait_us * waits.told_queue_us / waits.told_wait_us
        waiting = self.totals.server.waiting
        if waiting.readings >= _FEWEST_READINGS:  # by Little's law
            return self.length_us * waiting.total / waiting.readings
        if self.totals.server.queue_s.readings:
            return 1e6 * self.totals.server.queue_s.total
        return None
