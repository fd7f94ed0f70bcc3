"""Shortens names that differ in only a few characters, such as those of pods, and keeps what tells them apart."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from phasescope.display import plain

_BREAK = re.compile(r"[-._:/@ ]")
_ID_END = 9  # more of a long number is no easier to tell from the next


def short_names(names: Sequence[str], limit: int) -> list[str]:
    """No two alike, and all cut in the same way."""
    whole = [plain(name) for name in names]
    for cut in _cuts(whole, limit):
        if len(set(cut)) == len(cut) and all(len(name) <= limit for name in cut):
            return cut
    return [plain(f"#{place} {name}", limit) for place, name in enumerate(whole, 1)]


def _cuts(names: list[str], limit: int) -> Iterator[list[str]]:
    """The most readable first."""
    yield names
    names = [name.split("://", 1)[-1] for name in names]
    yield names
    stems = _without_common_ending(names)
    yield [_last_words(stem, limit) for stem in stems]
    yield [_end(stem, min(limit, _ID_END)) for stem in stems]
    yield [_end(stem, limit) for stem in stems]
    yield [plain(name, limit) for name in names]
    shared = len(_common_start(names))
    yield [plain(f"…{name[shared:]}", limit) for name in names]


def _common_start(names: list[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in alike)


def _without_common_ending(names: list[str]) -> list[str]:
    ending = _common_start([name[::-1] for name in names])[::-1]
    first_break = _BREAK.search(ending)
    if first_break is None or len(names) == 1:
        return names
    return [name.removesuffix(ending[first_break.start() :]) + "…" for name in names]


def _last_words(name: str, limit: int) -> str:
    if len(name) <= limit:
        return name
    ends = ("…" + name[found.end() :] for found in _BREAK.finditer(name))
    return next((end for end in ends if 1 < len(end) <= limit), name)


def _end(name: str, limit: int) -> str:
    return name if len(name) <= limit else "…" + name[1 - limit :]
