"""From the bytes of a server's metrics page to readings. A figure is whole and believable, or it is None."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs
from prometheus_client.samples import Sample

from phasescope.client.metrics.prometheus import LARGEST_VALUE, SamplesByName, UnreadablePage, WantedMetrics
from phasescope.display import plain
from phasescope.events import ServerReading
from phasescope.servers.config import SchedulerConfig, combined
from phasescope.servers.engine import COUNTERS, GAUGES, MetricNames, Series
from phasescope.servers.engines import ENGINES

NAMES_BY_SERVER = {engine.name: engine.metrics for engine in ENGINES if engine.metrics}

_FIGURES = (*GAUGES, *COUNTERS)
_CEILINGS = {"running": 1e7, "waiting": 1e7, "kv_usage": 1.0, "acceptance_length": 1000, "acceptance_rate": 1.0}
_AVERAGED = ("acceptance_length", "acceptance_rate")
_WORKER_LABEL = "worker_addr"  # a router adds it to each line of its workers' pages
_ENGINE_LABELS = {"engine": "engine", "dp_rank": "rank"}  # of data parallelism, with what a replica is then called
_ROLE_LABEL = "engine_type"
_ROLES = ("prefill", "decode")
_LONGEST_NAME = 80


def metric_names(names: MetricNames) -> list[str]:
    every_series = [series for spellings in names.figures.values() for series in spellings]
    return [*names.config_metrics, *(names.prefix + name for series in every_series for name in series.names)]


_WANTED = WantedMetrics(name for names in NAMES_BY_SERVER.values() for name in metric_names(names))


@dataclass(frozen=True)
class MetricsPage:
    server: str | None  # None if it holds the names of several
    reading: ServerReading  # not dated, and of all its replicas together
    config: SchedulerConfig = field(default_factory=SchedulerConfig)
    # Counters that the page leaves out and the reading gives as 0: they have not moved, or this release lacks them.
    unwritten: frozenset[str] = frozenset()
    replicas: Mapping[str, "MetricsPage"] = field(default_factory=dict)  # by name, where it tells them apart


def read_page(body: bytes) -> MetricsPage:
    return page_from(_WANTED.samples_in(body))


def page_from(samples: SamplesByName) -> MetricsPage:
    page = _whole_page(samples)
    written = [getattr(page.reading, figure) for figure in _FIGURES if figure not in page.unwritten]
    if all(value is None for value in written) and page.config == SchedulerConfig():
        raise UnreadablePage("has no believable value")
    return replace(page, replicas={name: _whole_page(its_own) for name, its_own in _by_replica(samples).items()})


def summed(pages: Sequence[MetricsPage]) -> MetricsPage:
    """Replicas as one server. A figure that one of them lacks is left out."""
    if len(pages) == 1:
        return pages[0]
    figures = {figure: _total(figure, [getattr(page.reading, figure) for page in pages]) for figure in _FIGURES}
    servers = {page.server for page in pages}
    return MetricsPage(
        server=servers.pop() if len(servers) == 1 else None,
        reading=structs.replace(ServerReading(0), replicas=sum(page.reading.replicas for page in pages), **figures),
        config=combined([page.config for page in pages]),
        unwritten=frozenset.intersection(*(page.unwritten for page in pages)),
    )


def _whole_page(samples: SamplesByName) -> MetricsPage:
    pages = []
    for server, names in NAMES_BY_SERVER.items():
        if its_own := {name: each for name, each in samples.items() if name.startswith(names.prefix)}:
            pages.append(_page_of(server, names, its_own))
    if not pages:
        raise UnreadablePage(f"has no metrics of {', '.join(NAMES_BY_SERVER)}")
    return summed(pages)


def _by_replica(samples: SamplesByName) -> dict[str, SamplesByName]:
    """A router's workers, or else the engines of a server that has several."""
    for label, title in {_WORKER_LABEL: "", **_ENGINE_LABELS}.items():
        replicas: defaultdict[str, SamplesByName] = defaultdict(dict)
        for name, its_samples in samples.items():
            for sample in its_samples:
                if value := sample.labels.get(label):
                    replicas[value].setdefault(name, []).append(sample)
        if len(replicas) > 1 or (replicas and label == _WORKER_LABEL):
            return {_name(title, value): each for value, each in replicas.items()}
    return {}


def _name(title: str, value: str) -> str:
    return plain(f"{title} {value}" if title and value.isdecimal() else value, _LONGEST_NAME)


def _page_of(server: str, names: MetricNames, samples: SamplesByName) -> MetricsPage:
    figures: dict[str, float | None] = {}
    for figure in names.figures:
        if parts := _parts_of(figure, names, samples):
            figures[figure] = _total(figure, parts)
    unwritten = names.late_counters.difference(figures)
    figures.update(dict.fromkeys(unwritten, 0))
    every_labels = [sample.labels for each in samples.values() for sample in each]
    reading = structs.replace(ServerReading(0), replicas=_engines(every_labels), role=_role(every_labels), **figures)
    labels = {name: [sample.labels for sample in samples[name]] for name in names.config_metrics if name in samples}
    return MetricsPage(server, reading, names.read_config(labels), unwritten)


def _engines(every_labels: Iterable[Mapping[str, str]]) -> int:
    by_worker: defaultdict[str | None, set[str]] = defaultdict(set)
    for labels in filter(None, every_labels):
        by_worker[labels.get(_WORKER_LABEL)].update(labels[label] for label in _ENGINE_LABELS if label in labels)
    return sum(len(engines) or 1 for engines in by_worker.values()) or 1


def _role(every_labels: Iterable[Mapping[str, str]]) -> str:
    roles = {labels[_ROLE_LABEL] for labels in every_labels if _ROLE_LABEL in labels}
    return next((role for role in _ROLES if roles == {role}), "")


def _parts_of(figure: str, names: MetricNames, samples: SamplesByName) -> list[float | None]:
    """The total under each name of the first spelling that the page has. Empty if it has none."""
    for series in names.figures[figure]:
        if series.only_beside and names.prefix + series.only_beside not in samples:
            continue
        found = [samples.get(names.prefix + name, []) for name in series.names]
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
        if not 0 <= sample.value <= LARGEST_VALUE:
            return []
        engine = frozenset((label, value) for label, value in sample.labels.items() if label not in rank_labels)
        engines[engine] = max(float(sample.value), engines.get(engine, 0.0))
    return list(engines.values())


def _total(figure: str, values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    if figure in _AVERAGED:  # an engine that makes no drafts writes 0
        known = [value for value in known if value]
        total = statistics.fmean(known) if known else None
    elif not known or len(known) < len(values):
        total = None
    else:
        total = max(known) if figure == "kv_usage" else sum(known)
    return None if total and total > _CEILINGS.get(figure, LARGEST_VALUE) else total
