"""Picks a few metrics out of a Prometheus page."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

MAX_PAGE_BYTES = 16 * 2**20
MAX_LINES = 4000  # of those that are read; the parser is slow
LARGEST_VALUE = 1e15  # no real counter comes near, so a larger one is garbage

_MAX_LINE_BYTES = 4096  # vLLM's settings, the longest line that is read, take about 1,100

SamplesByName = dict[str, list[Sample]]


class UnreadablePage(ValueError):
    """The message completes "the page …"."""


class WantedMetrics:
    """Most of a page is of no use, and one pattern skips that far faster than the parser would."""

    def __init__(self, names: Iterable[str], max_lines: int = MAX_LINES) -> None:
        self._max_lines = max_lines
        self._names = {}
        for name in names:
            self._names[name] = name
            self._names[name.replace(":", "_")] = name  # as sglang-router passes it on
        any_name = "|".join(map(re.escape, sorted(self._names)))
        self._line = re.compile(rf"\n(({any_name})(?![\w:])[^\n]*)".encode())

    def samples_in(self, body: bytes) -> SamplesByName:
        """A line that does not parse gives a sample with no labels, whose value is NaN."""
        if len(body) > MAX_PAGE_BYTES:
            raise UnreadablePage(f"is larger than {MAX_PAGE_BYTES // 2**20} MiB")
        matches = self._line.finditer(b"\n" + body.removeprefix(b"\xef\xbb\xbf"))
        lines = list(islice(matches, self._max_lines + 1))
        if len(lines) > self._max_lines:
            raise UnreadablePage(f"has more than {self._max_lines:,} series to add up")
        samples = defaultdict(list)
        for line in lines:
            name = self._names[line[2].decode()]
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
