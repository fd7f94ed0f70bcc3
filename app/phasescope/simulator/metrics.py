"""The Prometheus page, under vLLM's names."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from phasescope.simulator.chat import MODEL
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler

_LABELS = {"engine": "0", "model_name": MODEL}
_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._phases = [
            Histogram(
                f"vllm:request_{phase}_time_seconds",
                f"Simulated {phase} time of finished requests.",
                list(_LABELS),
                registry=self._registry,
                buckets=_BUCKETS_S,
            ).labels(**_LABELS)
            for phase in ("queue", "prefill", "decode")
        ]

    def observe(self, finished: Request) -> None:
        for histogram, span_s in zip(self._phases, finished.server_times_s(), strict=True):
            histogram.observe(span_s)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        scheduler = self._scheduler
        for family, name, meaning, value in (
            (GaugeMetricFamily, "num_requests_running", "requests in the batch", scheduler.running),
            (GaugeMetricFamily, "num_requests_waiting", "requests in the queue", scheduler.waiting),
            (GaugeMetricFamily, "kv_cache_usage_perc", "share of the KV cache in use, 0 to 1", scheduler.kv_usage),
            (CounterMetricFamily, "num_preemptions", "preemptions", scheduler.preemptions),
            (CounterMetricFamily, "prefix_cache_queries", "prompt tokens looked up", scheduler.prefix_queries),
            (CounterMetricFamily, "prefix_cache_hits", "prompt tokens found", scheduler.prefix_hits),
        ):
            metric = family(f"vllm:{name}", f"Simulated {meaning}.", labels=list(_LABELS))
            metric.add_metric(list(_LABELS.values()), value)
            yield metric
