"""Each level's replicas side by side, and when any joined, left or restarted."""

from collections.abc import Iterator, Sequence

from phasescope.analysis.figures.summary import Fleet, Level, ReplicaChange
from phasescope.display import capitalized, dotted, plain
from phasescope.report.fleet import (
    FLEET_TERMS,
    PROBLEMS,
    known_text,
    pools_of,
    replica_change_text,
    replicas_table,
    telling_level,
    unplaced_text,
)
from phasescope.report.page.markup import Html, bullets, notice, section, table_with_notes, tag, tag_unless_empty

_NAME_LIMIT = 28
_LOWEST_PRIORITY = 5  # with more columns, the table would be wider than the page


def fleet_section(levels: Sequence[Level], changes: Sequence[ReplicaChange]) -> Html | None:
    telling = telling_level(levels)
    if telling is None:
        return None
    told = bullets(replica_change_text(change, plain(change.name)) for change in changes)
    return section(
        "The fleet",
        f"A row for each replica. {FLEET_TERMS['load']} {FLEET_TERMS['share']}",
        told and notice("caution", "Changes", told),
        (_card(level, level.fleet, unfolded=level is telling) for level in levels if level.fleet),
    )


def _card(level: Level, fleet: Fleet, *, unfolded: bool) -> Html:
    facts = tag("span.facts", dotted([known_text(fleet), unplaced_text(fleet)]))
    badge = tag("span.badge.bad", capitalized(PROBLEMS[fleet.problem])) if fleet.problem else None
    return tag(
        "details.card.fleet",
        tag("summary", tag("h3", plain(level.label)), facts, badge),
        tag("div.verdict", tag("p.answer", tag("b", plain(level.diagnosis.answer, 800))), _pools(fleet)),
        table_with_notes(replicas_table(fleet, _NAME_LIMIT).up_to(_LOWEST_PRIORITY)),
        open="" if unfolded else None,
    )


def _pools(fleet: Fleet) -> Iterator[Html]:
    for pool in pools_of(fleet):
        name = tag(f"b.{pool.role}", f"{capitalized(pool.role)} pool: ")
        yield tag("p", name, f"{pool.text}. ", tag_unless_empty("b.bad", "Too small." * pool.too_small))
