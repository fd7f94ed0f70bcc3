"""A level as a fleet: the evidence of all its replicas together, and what a live view keeps of it."""

from collections.abc import Sequence
from dataclasses import replace

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.figures.measure import Period
from phasescope.analysis.fleet.pages import page_name
from phasescope.analysis.fleet.reading import FleetReading, counted_in, read_fleet
from phasescope.analysis.fleet.settings import with_limit_unless_passed
from phasescope.analysis.fold.counters import ServerCounters
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US

# For how long a reading of a level under way is kept. Together they hold its cost to about 2% of a core.
_KEPT_US = SECOND_US
_KEPT_A_REPLICA_US = 120_000
_KEPT_A_REQUEST_US = 8000  # of those in the open window
_TIMING_TIMES = 2


class LevelFleet:
    def __init__(self, fold: Fold, stretches: Sequence[tuple[Span, int]], with_open_window: bool = True) -> None:
        """Each stretch is a span of the level, from the moment at which its figures begin."""
        self._fold = fold
        self._window_from_us = fold.steps.window_from_us
        self._counted = counted_in(fold, stretches, with_open_window)
        self._reading: FleetReading | None = None
        self.open_window = self._counted.open_window if self._counted else None
        age_us = fold.now_us - stretches[0][0].start_us
        kept_us = age_us  # one server is tried less and less often
        if self._counted:
            requests = len(fold.requests.window_rows())
            requests *= _TIMING_TIMES if fold.replicas.known_by == "timing" else 1
            kept_us = min(age_us, len(self._counted.replicas) * _KEPT_A_REPLICA_US + requests * _KEPT_A_REQUEST_US)
        self._until_us = fold.now_us + max(_KEPT_US, kept_us)

    @property
    def is_fresh(self) -> bool:
        fold = self._fold
        found_since = self._counted is None and fold.replicas.names_a_fleet
        return fold.now_us < self._until_us and self._window_from_us == fold.steps.window_from_us and not found_since

    def reading(self, whole: Evidence, period: Period) -> FleetReading | None:
        if self._counted and self._reading is None:
            self._reading = read_fleet(self._fold, self._counted, whole, period)
        return self._reading


class KeptFleets:
    """For a run under way, since reading every replica for each snapshot would cost too much."""

    def __init__(self, fold: Fold, watched: bool) -> None:
        """Unless it is `watched`, timing is not asked for replicas before a window closes: no progress line has any."""
        self._fold = fold
        self._watched = watched
        self._kept: dict[Span, LevelFleet] = {}

    def of(self, stretches: Sequence[tuple[Span, int]]) -> LevelFleet:
        span = stretches[0][0]
        if span not in self._kept or not self._kept[span].is_fresh:
            self._kept[span] = LevelFleet(self._fold, stretches, self._watched or self._fold.replicas.names_a_fleet)
        return self._kept[span]

    def keep_only(self, spans: set[Span]) -> None:
        self._kept = {span: fleet for span, fleet in self._kept.items() if span in spans}


def as_a_fleet(whole: Evidence, reading: FleetReading) -> Evidence:
    """The accounts of the steps and the waits are already the sums of the replicas' own."""
    streaming = reading.pool(prefills=False)
    server = ServerCounters()
    if _pages_cover(whole, reading):
        prefilling = {page_name(each.replica.name) for each in reading.pool(prefills=True)}
        batches = (page.running_with_a_queue for name, page in reading.pages.items() if name not in prefilling)
        server = replace(whole.totals.server, running_with_a_queue=Histogram.merged(batches))
    return replace(
        whole,
        totals=replace(whole.totals, server=server),
        config=with_limit_unless_passed(reading.config, whole.steps.batch_max),
        replicas=len(streaming),
        by_timing=streaming[0].evidence.by_timing,
    )


def _pages_cover(whole: Evidence, reading: FleetReading) -> bool:
    """During a rollout there are fewer pages at any moment than replicas in all, but each has had one."""
    names = {page_name(each.replica.name) for each in reading.replicas}
    return max(whole.totals.server.replicas, whole.config.replicas or 1) >= len(names) or names <= reading.pages.keys()
