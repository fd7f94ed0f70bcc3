"""What a fleet changes in a snapshot or a summary, outside its levels."""

from collections import Counter
from collections.abc import Iterator, Sequence

from phasescope.analysis.figures.summary import Fleet, Level, RunWarning
from phasescope.analysis.fleet.pages import page_name
from phasescope.analysis.fleet.settings import of_the_fleet
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.snapshot import ReplicaLoad
from phasescope.events import MAX_REPLICA_NAMES
from phasescope.servers.config import SchedulerConfig

_READ_WITHIN_S = 2  # a shorter level may have had no reading at all


def reported_config(config: SchedulerConfig, levels: Sequence[Level]) -> SchedulerConfig:
    """As far as it holds for the largest fleet of those levels."""
    fleet = max((level.fleet for level in levels if level.fleet), key=lambda fleet: fleet.count, default=None)
    return of_the_fleet(config, *_pool_sizes(fleet)) if fleet else config


def _pool_sizes(fleet: Fleet) -> tuple[int, int]:
    """At the end of the level, so that a rollout does not count twice."""
    gone = {name for name, kind in {each.name: each.kind for each in fleet.changes}.items() if kind == "left"}
    pools = Counter(each.role == "prefill" for each in fleet.replicas if each.name not in gone)
    return pools[False], pools[True]


def shows_one_page(fold: Fold, levels: Sequence[Level]) -> bool:
    """The readings of the server's metrics are not of all its replicas."""
    dropped = (level.fleet and level.server is None and (level.measured_s or 0) > _READ_WITHIN_S for level in levels)
    return fold.readings.mixed_up or any(dropped)


def loads_now(fold: Fold) -> dict[str, ReplicaLoad]:
    if not fold.replicas.names_a_fleet:
        return {}
    requests = fold.requests.unfinished()
    waiting = Counter([*requests.replica[~requests.answered], *requests.prefill_replica[~requests.answered]])
    streaming = Counter(requests.replica[requests.answered])
    # Until its first token, a request may be in either pool. Only the metrics say which.
    for name in set(requests.prefill_replica):
        page = fold.replicas.pages.latest.get(page_name(name))
        if page and page.running is not None and page.waiting is not None:
            waiting[name] = min(waiting[name], round(page.running + page.waiting))
    return {name: ReplicaLoad(waiting[name], streaming[name]) for name in fold.replicas.names}


def fleet_warnings(fold: Fold, levels: Sequence[Level]) -> Iterator[RunWarning]:
    if fold.replicas.too_many_names:
        yield RunWarning(
            "replica_names",
            f"The replies named more than {MAX_REPLICA_NAMES} replicas, and further names were dropped. "
            "If the header names each request and not its replica, give the right one with --replica-header.",
        )
    if fold.readings.kept and not fold.readings.mixed_up and shows_one_page(fold, levels):
        count = max(level.fleet.count for level in levels if level.fleet)
        yield RunWarning(
            "partial_metrics",
            f"The server's metrics cover fewer than the {count} replicas that served the load, so they are left out "
            "of the fleet's figures. Give each replica's page with --metrics.",
        )
