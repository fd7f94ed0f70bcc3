"""From the page of NVIDIA's DCGM exporter, or of AMD's device metrics exporter, to the figures of its GPUs."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from phasescope.client.metrics.addresses import LabelFilter
from phasescope.client.metrics.prometheus import UnreadablePage, WantedMetrics

# By metric: the figure, and what one of the metric's units is in the figure's. Of two for one figure, the first wins.
_NVIDIA = {
    "DCGM_FI_DEV_POWER_USAGE": ("watts", 1),
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": ("joules", 1e-3),
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": ("compute_activity", 1),  # its GPU_UTIL says only that some kernel ran
    "DCGM_FI_PROF_DRAM_ACTIVE": ("memory_activity", 1),
    "DCGM_FI_DEV_FB_USED": ("used_mib", 1),
}
_AMD = {
    "gpu_package_power": ("watts", 1),
    "gpu_power_usage": ("watts", 1),
    "gpu_energy_consumed": ("joules", 1e-6),
    "gpu_gfx_activity": ("compute_activity", 0.01),
    "gpu_umc_activity": ("memory_activity", 0.01),
    "gpu_used_vram": ("used_mib", 1),
}
_METRICS = _NVIDIA | _AMD | {f"amd_{name}": meaning for name, meaning in _AMD.items()}
_WANTED = WantedMetrics(_METRICS)

# Both exporters write a huge number where they have none.
_CEILINGS = {"watts": 5000, "joules": 1e12, "compute_activity": 1, "memory_activity": 1, "used_mib": 1e7}
# The lines of one card agree in these. It has a line for each of its MIG instances, and for each pod that shares it.
_CARD_LABELS = ("Hostname", "hostname", "UUID", "gpu", "gpu_id")
_LEAST_MODEL_MIB = 512  # a GPU with less in use holds no model

_Card = dict[str, list[float]]


@dataclass(frozen=True)
class GpuPage:
    """Of the GPUs that hold a model."""

    count: int
    watts: float
    joules: float | None  # since their drivers were loaded
    compute_activity: float | None
    memory_activity: float | None


def read_gpu_page(body: bytes, wanted: LabelFilter) -> GpuPage:
    cards = _cards(body, wanted)
    in_use = [card for card in cards if "used_mib" not in card or sum(card["used_mib"]) >= _LEAST_MODEL_MIB]
    if not in_use:
        raise UnreadablePage("shows no GPU with memory in use")
    watts = _total(in_use, "watts")
    if watts is None:
        raise UnreadablePage("does not give the power of every GPU")
    activities = _mean(in_use, "compute_activity"), _mean(in_use, "memory_activity")
    return GpuPage(len(in_use), watts, _total(in_use, "joules"), *activities)


def _cards(body: bytes, wanted: LabelFilter) -> list[_Card]:
    samples = _WANTED.samples_in(body)
    if not samples:
        raise UnreadablePage("has no metrics of NVIDIA's DCGM exporter or of AMD's exporter")
    cards: defaultdict[tuple[str | None, ...], _Card] = defaultdict(dict)
    for name, (figure, unit) in _METRICS.items():
        found: defaultdict[tuple[str | None, ...], list[float]] = defaultdict(list)
        for sample in samples.get(name, ()):
            if not _matches(sample.labels, wanted):
                continue
            values = found[tuple(map(sample.labels.get, _CARD_LABELS))]
            value = sample.value * unit
            if 0 <= value <= _CEILINGS[figure] and (value or figure not in ("watts", "joules")):  # 0 is "unsupported"
                values.append(value)
        for key, values in found.items():
            card = cards[key]
            if values:
                card.setdefault(figure, values)
    if not cards:
        raise UnreadablePage("has no GPU with the labels that follow the #")
    return list(cards.values())


def _matches(labels: Mapping[str, str], wanted: LabelFilter) -> bool:
    return all(labels.get(label) in values for label, values in wanted.items())


def _total(cards: list[_Card], figure: str) -> float | None:
    if not all(figure in card for card in cards):
        return None
    return sum(max(card[figure]) for card in cards)


def _mean(cards: list[_Card], figure: str) -> float | None:
    if not all(figure in card for card in cards):
        return None
    return statistics.fmean(statistics.fmean(card[figure]) for card in cards)
