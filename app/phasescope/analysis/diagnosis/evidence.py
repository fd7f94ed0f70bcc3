"""What a level's verdicts are drawn from."""

from dataclasses import dataclass
from functools import cached_property

from phasescope.analysis.diagnosis.remedies import remedies_for
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.summary import ServerFigures, StartCause, StreamCause, Verdict
from phasescope.analysis.fold.counters import Counters, TimeSlice
from phasescope.analysis.fold.prefill import beats_idle
from phasescope.events import RunInfo
from phasescope.profile.model import Slo

_CLUMP_US = 1000  # events closer than this came together


@dataclass(frozen=True)
class Evidence:
    """One level's tallies. `requests` includes those still in flight, as if they were cancelled now."""

    requests: Counters
    whole: TimeSlice
    server_figures: ServerFigures | None
    length_us: int
    info: RunInfo
    server: str | None
    slo: Slo

    @cached_property
    def clumped_gaps(self) -> int:
        values_us, how_many = self.requests.itl_us.points()
        return int(how_many[values_us < _CLUMP_US].sum())

    @cached_property
    def clumped(self) -> bool:
        """Most events come with the one before, and not just because the server is that fast."""
        gaps = self.requests.itl_us
        if not len(gaps) or (median_us := gaps.median()) >= _CLUMP_US:
            return False
        # An answer that is held whole has no long gaps: all of its time is before the first event.
        return gaps.total / len(gaps) > 4 * median_us or self.requests.waits.wait_us > 100 * gaps.total

    @cached_property
    def buffered(self) -> bool:
        return self.info.idle is not None and (self.info.idle.clumped_share or 0) > 0.5 and self.clumped

    @cached_property
    def idle_was_busy(self) -> bool:
        """Under load, requests started far sooner than the idle timings say that they can."""
        idle, ttfts = self.info.idle, self.requests.ttft_us
        if self.requests.waits.waits_after_disproof:
            return True
        return bool(idle and len(ttfts) and beats_idle(ttfts.quantiles([0.1])[0], idle.floor_ms * US_PER_MS))

    @property
    def told_hit_share(self) -> float | None:
        """How much of the prompts' shared parts came from the cache, by the replies that say."""
        counts = self.requests
        return counts.waits.told_hit / counts.waits.told_shared if counts.waits.told_shared else None

    def verdict(self, cause: StartCause | StreamCause, sentence: str, problem: str | None = None) -> Verdict:
        """`problem` picks the remedies, where the cause alone does not."""
        caches_prefixes = (self.told_hit_share or 0) > 0.5
        return Verdict(cause, sentence, remedies_for(problem or cause, self.server, caches_prefixes))
