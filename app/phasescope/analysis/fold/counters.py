"""What was counted and measured in one stretch of time, in a form that adds up."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterable

from phasescope.analysis.fold.histogram import Histogram

# A name, or a name and a number such as a turn.
Key = str | tuple[str, int]

# The tally of what belongs to no class: the server's readings and the workers' health.
NO_CLASS = -1


class Counters:
    __slots__ = ("counts", "samples")

    def __init__(self) -> None:
        self.counts: defaultdict[Key, int] = defaultdict(int)
        self.samples: defaultdict[Key, Histogram] = defaultdict(Histogram)

    @staticmethod
    def merged(parts: Iterable["Counters"]) -> "Counters":
        whole = Counters()
        histograms: defaultdict[Key, list[Histogram]] = defaultdict(list)
        for part in parts:
            for key, count in part.counts.items():
                whole.counts[key] += count
            for key, histogram in part.samples.items():
                histograms[key].append(histogram)
        whole.samples.update({key: Histogram.merged(found) for key, found in histograms.items()})
        return whole

    def numbered(self, name: str) -> list[int]:
        """The numbers under which `name` has samples, ascending."""
        return sorted(
            key[1] for key, found in self.samples.items() if isinstance(key, tuple) and key[0] == name and found
        )


ByClass = defaultdict[int, Counters]


def by_class() -> ByClass:
    return defaultdict(Counters)


def merged_by_class(parts: Iterable[ByClass]) -> ByClass:
    grouped: defaultdict[int, list[Counters]] = defaultdict(list)
    for part in parts:
        for class_index, tally in part.items():
            grouped[class_index].append(tally)
    return defaultdict(Counters, {class_index: Counters.merged(tallies) for class_index, tallies in grouped.items()})


def packed(tallies: ByClass) -> bytes:
    """A fraction of the memory. The bytes never leave the process, which makes pickle safe."""
    return zlib.compress(pickle.dumps(merged_by_class([tallies]), pickle.HIGHEST_PROTOCOL), 1)


def unpacked(data: bytes) -> ByClass:
    tallies: ByClass = pickle.loads(zlib.decompress(data))
    return tallies
