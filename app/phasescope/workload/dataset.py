"""The user's own prompts, read from the file as they are needed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from phasescope.display import counted
from phasescope.errors import InputError
from phasescope.profile.model import RequestClass, is_given
from phasescope.workload.files.reader import RowFile
from phasescope.workload.files.record import key, listed
from phasescope.workload.files.skips import HEAD_COST, Notify, Skips, ignore
from phasescope.workload.row_layouts import LENGTH_KEYS, PROMPT_KEYS, Example, RowParser, column_advice
from phasescope.workload.row_settings import RowContents
from phasescope.workload.trace_formats import format_of

_KEPT_COST = 2**20  # a file this small stays in memory, or each of its many rounds would open it again
_MOST_SESSION_ROWS = 1000  # a file in which every row has the same session must not be held whole


class DatasetChoice(NamedTuple):
    """Classes with the same choice share one reading of the file."""

    path: str
    column: str | None
    joins_sessions: bool  # rows that follow each other with one session_id are one conversation

    @classmethod
    def of(cls, kind: RequestClass) -> "DatasetChoice":
        return cls(kind.dataset or "", kind.dataset_column, kind.turns != 1)


def uses_row_lengths(kind: RequestClass) -> bool:
    """A row's own answer length applies unless a flag or the profile gives one."""
    return not is_given(kind, "output_tokens")


class DatasetRow(NamedTuple):
    example: Example
    round: int  # how often the file has run out


class Dataset:
    def __init__(self, choice: DatasetChoice, encoding: str = "") -> None:
        self.path = choice.path
        self._column = choice.column
        self._parser = RowParser(choice.path, choice.column, joins_sessions=choice.joins_sessions)
        self.contents = self._parser.contents
        self.most_turns = 1
        known = {key(choice.column)} if choice.column else set(map(key, PROMPT_KEYS + LENGTH_KEYS))
        text_column = key(choice.column or "prompt")
        self._file = RowFile(choice.path, lambda keys: not known.isdisjoint(keys), self._advice, text_column, encoding)
        self.notes = self._file.notes

    def _advice(self, columns: Sequence[str]) -> str:
        if not self._column and format_of({key(name) for name in columns}):
            return "This is a trace, so give it with --trace"
        return column_advice(self._column, columns)

    def check(self) -> None:
        """Raises InputError for any fault in a small file, or in the head of a large one."""
        for example in self._examples(Skips(strict=True)):
            self.most_turns = max(self.most_turns, 1 + len(example.later or ()))
            if self._file.cost_read > HEAD_COST:
                return

    def rounds(self, skips: Skips, notify: Notify) -> Iterator[DatasetRow]:
        """Every example, over and over."""
        kept = []
        for example in self._examples(skips, notify):
            if self._file.cost_read <= _KEPT_COST:
                kept.append(example)
            yield DatasetRow(example, 0)
        skips.tell()
        is_kept = self._file.cost_read <= _KEPT_COST
        for number in itertools.count(1):
            again = kept if is_kept else self._examples(Skips())
            yield from (DatasetRow(example, number) for example in again)

    def _examples(self, skips: Skips, notify: Notify = ignore) -> Iterator[Example]:
        session: list[Example] = []
        example = None
        told_keys = len(self.contents.left_out)
        for _, example in self._file.parsed(self._parser.parse, skips):
            if len(self.contents.left_out) > told_keys and self._file.cost_read > HEAD_COST:  # past the check
                notify("keys_not_sent", left_out_note(self.path, self.contents))
            told_keys = len(self.contents.left_out)
            if session and (example.session != session[0].session or len(session) == _MOST_SESSION_ROWS):
                yield _joined(session)
                session = []
            if example.session is None:
                yield example
            else:
                session.append(example)
        if session:
            yield _joined(session)
        if example is None:
            raise InputError(
                f"{self.path} has no prompts. Give JSON Lines, JSON, CSV with a prompt column, "
                "or text with one prompt a line."
            )


class Rounds:
    """A run's way through a dataset. It says so when the rows begin to repeat."""

    def __init__(self, dataset: Dataset, skips: Skips, notify: Notify, salted: bool) -> None:
        self.read = 0
        self._path = dataset.path
        self._rows = dataset.rounds(skips, notify)
        self._first = next(self._rows)  # now, so that opening the file holds up no stream
        self._notify = notify
        self._salted = salted
        self._repeats = False

    def skip_to(self, row: int) -> None:
        while self.read < row:
            self.take()

    def take(self) -> DatasetRow:
        row = next(self._rows) if self.read else self._first
        if row.round and row.example.first.messages and not self._repeats:
            self._repeats = True
            effect = "so prefix cache hits may make TTFT look better than it is"
            if self._salted:
                effect = "each time with an empty prefix cache, even for text that its rows share"
            self._notify(
                "dataset_repeats",
                f"{self._path} ran out after {counted(self.read, 'prompt')} and now repeats, {effect}. "
                "Use a larger dataset or a shorter run.",
            )
        self.read += 1
        return row


def left_out_note(name: str, contents: RowContents) -> str:
    return f"These keys of {name} are not sent: {listed(contents.left_out)}."


def _joined(session: list[Example]) -> Example:
    turns = [turn for example in session for turn in (example.first, *(example.later or ()))]
    return Example(turns[0], tuple(turns[1:]))
