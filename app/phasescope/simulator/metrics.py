"""The Prometheus page, under vLLM's names. A fleet's workers are its engines, as with data parallelism."""

from collections.abc import Iterator
from itertools import product

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from phasescope.simulator.chat import MODEL
from phasescope.simulator.fleet import Fleet, worker_name
from phasescope.simulator.request import Request

_LABELS = ["engine", "model_name"]
_ONLY_ENGINE = "0"
_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._phases = [
            Histogram(
                f"vllm:request_{phase}_time_seconds",
                f"Simulated {phase} time of finished requests.",
                _LABELS,
                registry=self._registry,
                buckets=_BUCKETS_S,
            )
            for phase in ("queue", "prefill", "decode")
        ]

    def observe(self, finished: Request) -> None:
        for request in filter(None, (finished.prefill, finished)):
            for histogram, span_s in zip(self._phases, request.server_times_s(), strict=True):
                histogram.labels(request.replica or _ONLY_ENGINE, MODEL).observe(span_s)

    def page(self) -> bytes:
        for histogram, engine in product(self._phases, self._engines()):
            histogram.labels(engine, MODEL)  # so that it is written before its first request
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for family, name, meaning, figure in (
            (GaugeMetricFamily, "num_requests_running", "requests in the batch", "running"),
            (GaugeMetricFamily, "num_requests_waiting", "requests in the queue", "waiting"),
            (GaugeMetricFamily, "kv_cache_usage_perc", "share of the KV cache in use, 0 to 1", "kv_usage"),
            (CounterMetricFamily, "num_preemptions", "preemptions", "preemptions"),
            (CounterMetricFamily, "prefix_cache_queries", "prompt tokens looked up", "prefix_queries"),
            (CounterMetricFamily, "prefix_cache_hits", "prompt tokens found", "prefix_hits"),
        ):
            metric = family(f"vllm:{name}", f"Simulated {meaning}.", labels=_LABELS)
            for engine, worker in zip(self._engines(), self._fleet.workers, strict=False):
                metric.add_metric([engine, MODEL], getattr(worker, figure))
            yield metric

    def _engines(self) -> list[str]:
        count = self._fleet.config.workers
        return [worker_name(index) for index in range(count)] if count > 1 else [_ONLY_ENGINE]
