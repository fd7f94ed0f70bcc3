"""A table of named columns, and the few steps on columns that numpy lacks."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Objects = NDArray[np.object_]
Groups = list[tuple[Any, Integers]]  # each key with its rows

NONE = -1  # in a column of times or counts
_FEW_GROUPS = 3  # so many are found by a pass each, and any others in one loop

Kind = TypeVar("Kind", bound=np.generic)


class Column(Generic[Kind]):
    """An attribute of a `Table`. It reads as an array, through which it is also written."""

    def __init__(self, kind: type[Kind], blank: object = 0) -> None:
        self._kind = kind
        self._blank = blank

    def __set_name__(self, table: type["Table"], name: str) -> None:
        self._name = name
        self._index = len(table.blanks[self._kind])
        table.blanks[self._kind].append(self._blank)

    def __get__(self, table: "Table", _: type) -> NDArray[Kind]:
        column: NDArray[Kind] = table.blocks[self._kind][self._index]
        vars(table)[self._name] = column
        return column


class Table:
    """Columns of one kind lie in one block, so that taking some rows costs a few calls and not one a column."""

    blanks: ClassVar[defaultdict[type, list[object]]]

    def __init__(self, blocks: dict[type, NDArray[Any]]) -> None:
        self.blocks = blocks

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.blocks,)

    @classmethod
    def blank(cls, rows: int) -> Self:
        return cls({kind: np.array(each, kind)[:, None].repeat(rows, axis=1) for kind, each in cls.blanks.items()})

    def __len__(self) -> int:
        return int(self.blocks[np.int64].shape[1])

    def __getitem__(self, rows: Integers | Flags) -> Self:
        """A copy."""
        if rows.dtype == bool:
            rows = rows.nonzero()[0]
        return type(self)({kind: block.take(rows, axis=1) for kind, block in self.blocks.items()})

    def __setitem__(self, rows: Integers, other: Self) -> None:
        for kind, block in self.blocks.items():
            block[:, rows] = other.blocks[kind]

    def __add__(self, other: Self) -> Self:
        return type(self)({kind: np.hstack([block, other.blocks[kind]]) for kind, block in self.blocks.items()})


def column_of(records: Sequence[object], name: str, kind: type = np.int64) -> NDArray[Any]:
    return np.fromiter(map(attrgetter(name), records), kind, len(records))


def rounded(values: ArrayLike) -> Integers:
    whole: Integers = np.rint(values).astype(np.int64)
    return whole


def groups(keys: NDArray[Any]) -> Groups:
    """In the order in which the keys first appear."""
    found: Groups = []
    rows = np.arange(len(keys))
    while len(rows) and len(found) < _FEW_GROUPS:
        same = keys == keys[0]
        if np.count_nonzero(same) == len(rows):
            return [*found, (keys.item(0), rows)]
        found.append((keys.item(0), rows[same]))
        keys, rows = keys[~same], rows[~same]
    others = defaultdict(list)
    for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
        others[key].append(row)
    return found + [(key, np.array(its_rows)) for key, its_rows in others.items()]


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """All the indexes of each range, one range after the other."""
    indexes: Integers = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    indexes += np.arange(len(indexes))
    return indexes


def lengths_between(starts: Integers, end: int) -> Integers:
    ends: Integers = np.concatenate([starts[1:], [end]])
    return ends - starts
