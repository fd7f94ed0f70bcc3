"""What the server and its GPUs say of a level."""

from collections.abc import Collection

from msgspec.structs import asdict, replace

from phasescope.analysis.figures.catalog import EFFICIENCY, THROUGHPUT
from phasescope.analysis.figures.measure import ratio, tidy
from phasescope.analysis.figures.summary import Figures, GpuFigures, ServerFigures, SpeculationFigures
from phasescope.analysis.fold.counters import MetricSum, ServerCounters
from phasescope.analysis.fold.gpus import PER_MILLE, ExporterCounters


def server_figures(server: ServerCounters) -> ServerFigures | None:
    figures = ServerFigures(
        running=_mean(server.running),
        waiting=_mean(server.waiting),
        kv_usage=_mean(server.kv_usage),
        preemptions=round(server.preemptions.total) if server.preemptions.readings else None,
        cache_hit_share=cache_hit_share(server),
        other_requests=_mean(server.other_requests),
    )
    return figures if any(value is not None for value in asdict(figures).values()) else None


def cache_hit_share(server: ServerCounters) -> float | None:
    return _share(server.cache_hits, server.cache_queries)


def speculation_figures(server: ServerCounters) -> SpeculationFigures | None:
    if server.drafts.total:
        rate = _share(server.accepted_tokens, server.draft_tokens)
        if rate is None or not server.accepted_tokens.readings:
            return None
        return SpeculationFigures(tidy(1 + server.accepted_tokens.total / server.drafts.total), rate)
    length = _mean(server.acceptance_length)
    return SpeculationFigures(length, _mean(server.acceptance_rate)) if length else None


def gpu_figures(exporters: Collection[ExporterCounters], output_tok_s: float | None) -> GpuFigures | None:
    """None unless every exporter gave new values in the level. `output_tok_s` is all that the GPUs made."""
    if not exporters or len(exporters) < max(each.exporters for each in exporters):
        return None
    watts = sum(each.millijoules / each.metered_ms for each in exporters)
    return GpuFigures(
        count=sum(each.gpus for each in exporters),
        watts=tidy(watts),
        joules_per_output_token=ratio(watts, output_tok_s or 0),
        tokens_per_joule=ratio(output_tok_s, watts) if output_tok_s else None,
        compute_activity=_activity(exporters, "compute_activity"),
        memory_activity=_activity(exporters, "memory_activity"),
    )


def with_efficiency_marks(figures: Figures, gpu: GpuFigures | None) -> Figures:
    """Tokens for each joule are as uncertain as the throughput. Power under a steady load varies far less."""
    if gpu is None or gpu.tokens_per_joule is None:
        return figures
    noise = dict(figures.noise)
    if interval := noise.get(THROUGHPUT.key):
        noise[EFFICIENCY.key] = (tidy(interval[0] / gpu.watts), tidy(interval[1] / gpu.watts))
    return replace(figures, noise=noise, thin=figures.thin + [EFFICIENCY.key] * (THROUGHPUT.key in figures.thin))


def _activity(exporters: Collection[ExporterCounters], name: str) -> float | None:
    if not all(each.activity_readings.get(name) for each in exporters):
        return None
    total = sum(each.gpus * each.activity_per_mille[name] / each.activity_readings[name] for each in exporters)
    return ratio(total / PER_MILLE, sum(each.gpus for each in exporters))


def _mean(gauge: MetricSum) -> float | None:
    return ratio(gauge.total, gauge.readings)


def _share(part: MetricSum, whole: MetricSum) -> float | None:
    """None where the counters claim more than the whole."""
    share = ratio(part.total, whole.total)
    return None if share and share > 1 else share
