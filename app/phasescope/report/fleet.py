"""A fleet in words and as a table, which the screen, the terminal and the page share."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from phasescope.analysis.figures.catalog import ESSENTIAL, ITL_P99, THROUGHPUT, TPOT_P50, TTFT_P50, TTFT_P95, Phase
from phasescope.analysis.figures.summary import Fleet, FleetProblem, KnownBy, Level, Replica, ReplicaChange, Role
from phasescope.analysis.sentences import slow_cause_text
from phasescope.display import clock, counted, number, percent, plain, whole
from phasescope.report.columns import Cell, Column, Table, without_empty
from phasescope.report.figure_tables import failed_cell, figure_cell, notes_for, slo_column
from phasescope.report.short_names import short_names

ODD = "▲"
PROBLEMS: dict[FleetProblem, str] = {
    "slow_replica": "slow replica",
    "uneven_load": "uneven load",
    "cache_misses": "prefixes sent apart",
    "prefill_pool": "prefill pool too small",
    "decode_pool": "decode pool too small",
}
FLEET_TERMS = {
    "load": "A replica's load is the mean number of requests that it had, waiting or streaming.",
    "share": "Its prefill share is the part of its time that went on prompts.",
    "pool": "The workers that only prefill (P), or those that only decode (D).",
}

_KNOWN_BY: dict[KnownBy, str] = {
    "address": "known by their addresses",
    "reply": "named in their replies",
    "timing": "inferred from token timing",
}
# The newest requests have had no reply yet, so a few are always on no known replica.
_FEW_UNPLACED = 4
_FEW_UNPLACED_SHARE = 0.05
_ROLES: tuple[Role, ...] = ("prefill", "decode")


class Gauge(NamedTuple):
    """A figure that is drawn as a bar, to set a replica beside the others."""

    title: str
    phase: Phase
    read: Callable[[Replica], float | None]

    def shares(self, replicas: Sequence[Replica]) -> list[float | None]:
        """Of the highest."""
        values = [self.read(replica) for replica in replicas]
        highest = max(filter(None, values), default=1)
        return [value and value / highest for value in values]


GAUGES = LOAD, WAIT, PACE = (
    Gauge("load", "whole", attrgetter("in_flight")),
    Gauge("TTFT", "prefill", lambda replica: TTFT_P50.read(replica).number),
    Gauge("TPOT", "decode", lambda replica: TPOT_P50.read(replica).number),
)


class Pool(NamedTuple):
    role: Role
    workers: list[Replica]
    too_small: bool

    @property
    def text(self) -> str:
        requests = number(sum(worker.in_flight for worker in self.workers))
        text = f"{counted(len(self.workers), 'worker')}, load {requests}"
        shares = [worker.prefill_share for worker in self.workers if worker.prefill_share is not None]
        if self.role == "prefill" and shares:
            text += f", {percent(fmean(shares))} busy"
        return text


def _has_left(fleet: Fleet, replica: Replica) -> bool:
    return [change.kind for change in fleet.changes if change.name == replica.name][-1:] == ["left"]


def _present(fleet: Fleet) -> list[Replica]:
    return [replica for replica in fleet.replicas if not _has_left(fleet, replica)]


def pools_of(fleet: Fleet) -> list[Pool]:
    """Empty unless prefill has workers of its own."""
    workers = {role: [each for each in _present(fleet) if each.role == role] for role in _ROLES}
    return [Pool(role, workers[role], fleet.problem == f"{role}_pool") for role in _ROLES if workers[role]]


def telling_level(levels: Sequence[Level]) -> Level | None:
    """The heaviest with a problem in its fleet, or else the heaviest with a fleet. Of two alike, the later."""
    with_a_fleet = [level for level in reversed(levels) if level.fleet]
    troubled = [level for level in with_a_fleet if level.fleet and level.fleet.problem]
    return max(troubled or with_a_fleet, key=lambda level: level.setting.load, default=None)


def extremes(fleet: Fleet, most: int) -> list[int]:
    """The indexes of the odd replica, and of the most and the least loaded."""
    replicas = fleet.replicas
    by_load = sorted(range(len(replicas)), key=lambda index: replicas[index].in_flight)
    by_load.sort(key=lambda index: replicas[index].name in fleet.outliers)
    return sorted({*by_load[: most // 2], *by_load[-most // 2 :]})


def size_text(fleet: Fleet) -> str:
    pools = pools_of(fleet)
    present = _present(fleet)
    text = counted(len(present), "replica")
    if pools and all(replica.role for replica in present):
        text = " + ".join(f"{len(pool.workers)} {pool.role}" for pool in pools)
    left = len(fleet.replicas) - len(present)
    return f"{text} and {left} that left" if left else text


def known_text(fleet: Fleet) -> str:
    return f"{size_text(fleet)}, {_KNOWN_BY[fleet.known_by]}"


def unplaced_text(fleet: Fleet) -> str:
    placed = sum(replica.requests.sent or 0 for replica in fleet.replicas)
    if fleet.unplaced <= max(_FEW_UNPLACED, _FEW_UNPLACED_SHARE * placed):
        return ""
    return f"{fleet.unplaced:,} requests on no known replica"


def names_in(fleet: Fleet, limit: int, changes: Sequence[ReplicaChange] = ()) -> dict[str, str]:
    """Short names by whole ones. Each pool has its own pattern of names, and its role tells it from the other."""
    every = list(dict.fromkeys([*(each.name for each in fleet.replicas), *(each.name for each in changes)]))
    names = dict(zip(every, short_names(every, limit), strict=True))  # for those that left in an earlier level
    for role in (*_ROLES, None):
        in_role = [replica.name for replica in fleet.replicas if replica.role == role]
        names.update(zip(in_role, short_names(in_role, limit), strict=True))
    return names


def with_short_names(text: str, fleet: Fleet | None, limit: int) -> str:
    """A whole name could crowd out what a sentence says of it."""
    if fleet is None or all(len(replica.name) <= limit for replica in fleet.replicas):
        return text
    names = {plain(name): short for name, short in names_in(fleet, limit).items()}
    longest_first = sorted(filter(None, names), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: names.get(found[0], ""), text)


def slowed_by(level: Level, *, terse: bool = False) -> str:
    """Empty for a healthy level. `terse` does not say what a queue is for."""
    if level.fleet and level.fleet.problem:
        return PROBLEMS[level.fleet.problem]
    return slow_cause_text(level.diagnosis, terse=terse)


def replica_change_text(change: ReplicaChange, name: str) -> str:
    return f"{clock(change.at_s)} {name} {change.kind}"


def replicas_table(fleet: Fleet, name_limit: int, *, terse: bool = False) -> Table:
    """`terse` does not say what a queue is for."""
    replicas = fleet.replicas
    names = names_in(fleet, name_limit)
    labels = [
        Cell(names[each.name], tone="bad" if each.name in fleet.outliers else "", in_full=plain(each.name))
        for each in replicas
    ]
    roles = [Cell(each.role) if each.role else Cell() for each in replicas]
    columns = [
        Column("", "replica", labels, words=True),
        Column("", "role", roles, 1, words=True),
        _gauged(LOAD, replicas, ("", "load"), [Cell(f"{each.in_flight:,.1f}") for each in replicas]),
        _gauged(WAIT, replicas, TTFT_P50.heading, [figure_cell(TTFT_P50, each) for each in replicas]),
        _gauged(PACE, replicas, TPOT_P50.heading, [figure_cell(TPOT_P50, each) for each in replicas]),
        Column("prefill", "share", [Cell(percent(each.prefill_share)) for each in replicas], phase="prefill"),
        *_details(fleet),
        Column("", "verdict", [_verdict(fleet, each, terse=terse) for each in replicas], words=True),
    ]
    return Table(without_empty(columns), notes_for([]))


def _gauged(gauge: Gauge, replicas: Sequence[Replica], heading: tuple[str, str], cells: list[Cell]) -> Column:
    with_bars = [replace(cell, bar=share or 0) for cell, share in zip(cells, gauge.shares(replicas), strict=True)]
    return Column(*heading, with_bars, phase=gauge.phase)


def _details(fleet: Fleet) -> Iterator[Column]:
    replicas = fleet.replicas
    yield Column("", "requests", [Cell(whole(each.requests.sent)) for each in replicas], ESSENTIAL + 1)
    if any(each.requests.failed for each in replicas):
        yield Column("", "failed", [failed_cell(each) for each in replicas], 2)
    for figure, priority in ((THROUGHPUT, 5), (TTFT_P95, 6), (ITL_P99, 7)):
        cells = [figure_cell(figure, each) for each in replicas]
        heading = ("output", figure.unit) if figure is THROUGHPUT else figure.heading
        yield Column(*heading, cells, priority, phase=figure.phase)
    explains = fleet.problem == "cache_misses"
    if explains or any(each.tokens.cached for each in replicas):
        hits = [Cell(percent(each.tokens.cached_share)) for each in replicas]
        yield Column("cache", "hits", hits, 2 if explains else 5)
    yield Column("KV", "used", [Cell(percent(each.server.kv_usage if each.server else None)) for each in replicas], 7)
    yield from slo_column(replicas, ESSENTIAL)


def _oddity(fleet: Fleet, replica: Replica) -> str:
    if fleet.problem == "slow_replica":
        return "SLOW"
    usual = fmean(each.in_flight for each in fleet.replicas if each.role == replica.role)
    return "OVERLOADED" if replica.in_flight >= usual else "UNDERUSED"


def _verdict(fleet: Fleet, replica: Replica, *, terse: bool) -> Cell:
    if replica.name in fleet.outliers:
        return Cell(f"{ODD} {_oddity(fleet, replica)}", tone="bad")
    if _has_left(fleet, replica):
        return Cell("left")
    if replica.requests.failed:
        return Cell("errors", tone="bad")
    if not (replica.requests.sent or replica.in_flight):
        return Cell("idle", tone="dim")
    diagnosis = replica.diagnosis
    if diagnosis.slow is None:
        undecided = diagnosis.start.cause == diagnosis.stream.cause == "unclear"
        return Cell("unclear" if undecided else "ok", tone="dim")
    return Cell(slow_cause_text(diagnosis, terse=terse))
