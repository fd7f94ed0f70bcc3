"""From the bytes of a Prometheus page to a reading. A figure is whole and believable, or it is None."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from phasescope.events import ServerReading
from phasescope.servers.config import SchedulerConfig, combined
from phasescope.servers.engine import MetricNames, Series
from phasescope.servers.engines import ENGINES

MAX_PAGE_BYTES = 16 * 2**20
MAX_LINES = 2000  # of those that are read; the parser is slow

_MAX_LINE_BYTES = 4096  # vLLM's settings, the longest line that is read, take about 1,100
_FIGURES = dict.fromkeys(figure for engine in ENGINES if engine.metrics for figure in engine.metrics.figures)
# No real server comes near these, so a larger value is garbage.
_CEILINGS = {"running": 1e7, "waiting": 1e7, "kv_usage": 1.0}
_COUNTER_CEILING = 1e15

NAMES_BY_SERVER = {engine.name: engine.metrics for engine in ENGINES if engine.metrics}

SamplesByName = dict[str, list[Sample]]


def _wanted_lines() -> re.Pattern[bytes]:
    """Most of a page is histogram buckets, which this pattern skips far faster than the parser would."""
    wanted: set[str] = set()
    for names in NAMES_BY_SERVER.values():
        wanted.update(names.config_metrics)
        for spellings in names.figures.values():
            for series in spellings:
                wanted.update(prefix + name for prefix in names.prefixes for name in series.names)
    any_name = "|".join(map(re.escape, sorted(wanted)))
    return re.compile(rf"\n(({any_name})(?![\w:])[^\n]*)".encode())


_WANTED_LINE = _wanted_lines()


class UnreadablePage(ValueError):
    """The message completes "the page …"."""


@dataclass(frozen=True)
class MetricsPage:
    server: str | None  # None if it holds the names of several
    reading: ServerReading  # not dated
    config: SchedulerConfig = field(default_factory=SchedulerConfig)
    # Counters that the page leaves out and the reading gives as 0: they have not moved, or this release lacks them.
    unwritten: frozenset[str] = frozenset()


def read_page(body: bytes) -> MetricsPage:
    samples = _samples(body)
    pages = []
    for server, names in NAMES_BY_SERVER.items():
        if any(name.startswith(names.prefixes) for name in samples):
            pages.append(_page_of(server, names, samples))
    if not pages:
        raise UnreadablePage(f"has no metrics of {', '.join(NAMES_BY_SERVER)}")
    page = summed(pages)
    written = [getattr(page.reading, figure) for figure in _FIGURES if figure not in page.unwritten]
    if all(value is None for value in written) and page.config == SchedulerConfig():
        raise UnreadablePage("has no believable value")
    return page


def summed(pages: Sequence[MetricsPage]) -> MetricsPage:
    """Replicas as one server. A figure that one of them lacks is left out."""
    figures = {}
    for figure in _FIGURES:
        figures[figure] = _total(figure, [getattr(page.reading, figure) for page in pages])
    servers = {page.server for page in pages}
    return MetricsPage(
        server=servers.pop() if len(servers) == 1 else None,
        reading=replace(ServerReading(0), **figures),
        config=combined([page.config for page in pages]),
        unwritten=frozenset.intersection(*(page.unwritten for page in pages)),
    )


def _samples(body: bytes) -> SamplesByName:
    if len(body) > MAX_PAGE_BYTES:
        raise UnreadablePage(f"is larger than {MAX_PAGE_BYTES // 2**20} MiB")
    matches = _WANTED_LINE.finditer(b"\n" + body.removeprefix(b"\xef\xbb\xbf"))
    lines = list(islice(matches, MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise UnreadablePage(f"has more than {MAX_LINES:,} series to add up")
    samples = defaultdict(list)
    for line in lines:
        name = line[2].decode()
        samples[name].append(_sample(line[1]) or Sample(name, {}, math.nan))
    return dict(samples)


def _sample(line: bytes) -> Sample | None:
    if len(line) > _MAX_LINE_BYTES:
        return None
    try:
        (family,) = text_string_to_metric_families(line.decode(errors="replace").strip())
        return family.samples[0]
    except (ValueError, IndexError, OverflowError):
        return None


def _page_of(server: str, names: MetricNames, samples: SamplesByName) -> MetricsPage:
    figures: dict[str, float | None] = {}
    for figure in names.figures:
        if parts := _parts_of(figure, names, samples):
            figures[figure] = _total(figure, parts)
    unwritten = names.late_counters.difference(figures)
    figures.update(dict.fromkeys(unwritten, 0))
    labels = {name: [sample.labels for sample in samples[name]] for name in names.config_metrics if name in samples}
    return MetricsPage(server, replace(ServerReading(0), **figures), names.read_config(labels), unwritten)


def _parts_of(figure: str, names: MetricNames, samples: SamplesByName) -> list[float | None]:
    """The total under each name of the first spelling that the page has. Empty if it has none."""
    for prefix in names.prefixes:
        for series in names.figures[figure]:
            if series.only_beside and prefix + series.only_beside not in samples:
                continue
            found = [samples.get(prefix + name, []) for name in series.names]
            if all(found):
                return [_total(figure, _by_engine(each, series, names.rank_labels)) for each in found]
    return []


def _by_engine(samples: Iterable[Sample], series: Series, rank_labels: Sequence[str]) -> list[float | None]:
    """One value for each set of samples that describe the same requests."""
    engines: dict[frozenset[tuple[str, str]], float] = {}
    for sample in samples:
        belongs = all(sample.labels.get(label, "") == value for label, value in series.labels.items())
        if sample.labels and not belongs:  # a line that did not parse has no labels to tell
            continue
        if not 0 <= sample.value <= _COUNTER_CEILING:
            return []
        engine = frozenset((label, value) for label, value in sample.labels.items() if label not in rank_labels)
        engines[engine] = max(float(sample.value), engines.get(engine, 0.0))
    return list(engines.values())


def _total(figure: str, values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    total = max(known) if figure == "kv_usage" else sum(known)
    if total > _CEILINGS.get(figure, _COUNTER_CEILING):
        return None
    return total
