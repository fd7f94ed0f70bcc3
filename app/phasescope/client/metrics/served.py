"""Watches what a server serves, by its histograms of prompt and answer lengths. It sends no request for inference."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from phasescope.client.metrics.addresses import PageAddress
from phasescope.client.metrics.fetcher import FetchFailed, PageFetcher, metrics_session
from phasescope.client.metrics.page import NAMES_BY_SERVER, MetricsPage, metric_names, page_from
from phasescope.client.metrics.prometheus import LARGEST_VALUE, MAX_LINES, UnreadablePage, WantedMetrics
from phasescope.errors import ServerError
from phasescope.servers.engine import amount

_ROUNDS = 20
_SHORTEST_ROUND_S = 0.1
_LONGEST_ROUND_S = 3  # no server restarts between two rounds, so counters that fall are another replica's
_SUM = -1.0  # stands beside the buckets' upper bounds

_KINDS = {
    f"{names.prefix}{histogram}_{part}": kind
    for names in NAMES_BY_SERVER.values()
    for kind, histogram in names.length_histograms.items()
    for part in ("bucket", "sum")
}
_WANTED = WantedMetrics(
    [*_KINDS, *(name for names in NAMES_BY_SERVER.values() for name in metric_names(names))], 5 * MAX_LINES
)

_SeriesKey = tuple[str, frozenset[tuple[str, str]], float]  # the kind of length, the other labels, and the bound


@dataclass
class Lengths:
    up_to: Counter[float] = field(default_factory=Counter)  # requests, by the most tokens that they had
    tokens: float = 0

    @property
    def count(self) -> int:
        return self.up_to[math.inf]


@dataclass
class ServedTraffic:
    """What was added while the server was watched."""

    watched_s: float = 0  # less the time in which a page failed
    prompts: Lengths = field(default_factory=Lengths)
    answers: Lengths = field(default_factory=Lengths)
    cache_hits: float = 0
    cache_queries: float = 0


@dataclass(frozen=True)
class _Totals:
    series: dict[_SeriesKey, float]
    page: MetricsPage | None


def _read_totals(body: bytes) -> _Totals:
    samples = _WANTED.samples_in(body)
    series = {}
    for name, kind in _KINDS.items():
        for sample in samples.pop(name, ()):
            labels = dict(sample.labels)
            bound = amount(labels.pop("le"), most=math.inf) if "le" in labels else _SUM
            if bound is None or not 0 <= sample.value <= LARGEST_VALUE:
                raise UnreadablePage(f"has a line of {name} that makes no sense")
            series[kind, frozenset(labels.items()), bound] = sample.value
    page = page_from(samples) if samples else None
    # SGLang writes a histogram only once it has served a request.
    if not series and not (page and page.server and NAMES_BY_SERVER[page.server].length_histograms):
        raise UnreadablePage("has none of the histograms of lengths that vLLM and SGLang keep")
    return _Totals(series, page)


async def watch(
    addresses: Sequence[PageAddress], duration_s: float, on_round: Callable[[ServedTraffic], bool]
) -> ServedTraffic:
    """`on_round` says whether to go on."""
    served = ServedTraffic()
    loop = asyncio.get_running_loop()
    every_s = min(max(duration_s / _ROUNDS, _SHORTEST_ROUND_S), _LONGEST_ROUND_S)
    async with metrics_session() as session:
        fetchers = [PageFetcher(address, session, _read_totals) for address in addresses]
        end_s = loop.time() + duration_s
        previous: list[_Totals] = []
        previous_s = 0.0
        while True:
            results = await asyncio.gather(*(fetcher.fetch() for fetcher in fetchers))
            now_s = loop.time()
            for fetcher, result in zip(fetchers, results, strict=True):
                if isinstance(result, FetchFailed) and not fetcher.found:
                    fix = "Give the page with --metrics. SGLang has one only with --enable-metrics."
                    raise ServerError(f"{result}. {fix}")
            totals = [result for result in results if isinstance(result, _Totals)]
            if len(previous) == len(totals) == len(fetchers):
                served.watched_s += now_s - previous_s
                for before, after in zip(previous, totals, strict=True):
                    _add_rises(served, before, after)
            previous, previous_s = totals, now_s
            if not on_round(served) or now_s >= end_s:
                return served
            await asyncio.sleep(min(every_s, end_s - now_s))


def _add_rises(served: ServedTraffic, before: _Totals, after: _Totals) -> None:
    """A series that is new has no rise yet: it may be that of a worker with a past, which a router has just added."""
    for key in before.series.keys() & after.series.keys():
        kind, _, bound = key
        rise = after.series[key] - before.series[key]
        if rise < 0:
            raise ServerError(
                "The server's counters fell back, as when a load balancer shows a different replica each time. "
                "Give each replica's page with --metrics."
            )
        lengths: Lengths = getattr(served, kind)
        if bound == _SUM:
            lengths.tokens += rise
        else:
            lengths.up_to[bound] += round(rise)
    if before.page and after.page and before.page.replicas.keys() == after.page.replicas.keys():
        old, new = before.page.reading, after.page.reading
        if None not in (old.cache_hits, old.cache_queries, new.cache_hits, new.cache_queries):
            served.cache_hits += (new.cache_hits or 0) - (old.cache_hits or 0)
            served.cache_queries += (new.cache_queries or 0) - (old.cache_queries or 0)
