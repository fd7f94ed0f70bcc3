"""Links requests into conversations, and makes a row of the trace from each as it ends.

A request follows an earlier one if it names that one's stored response, if it is that one's prompt with an answer and
more behind it, or if its last answer is that one's. The last rule holds when a client rewrites or shortens the history.
"""

import itertools
from collections import OrderedDict
from dataclasses import dataclass, field

from msgspec import Struct

from phasescope.capture.prefixes import BLOCK_TOKENS, Ids, Prefix, Prefixes
from phasescope.capture.prompts import PromptShape

_REMEMBERED_MARKS = 20_000
_TURNS_WITH_ONE_MARK = 64  # such as agents that were all given the same task
_NOTABLE_ANSWER_SHARE = 0.02  # of the next prompt


class Row(Struct, omit_defaults=True, kw_only=True):
    """In Mooncake's format. Times are in milliseconds."""

    timestamp: int
    session_id: int
    delay: int | None = None
    input_length: int
    output_length: int | None = None
    estimated: list[str] = []  # the lengths that the server did not count
    keeps_answer: bool = False  # the prompt is the one before, its answer as the server cached it, and more
    block_size: int
    hash_ids: list[int]


@dataclass(frozen=True)
class Answer:
    """What a reply showed."""

    ended_us: int
    input_tokens: int | None = None  # as the server counted them
    cached_tokens: int | None = None
    output_tokens: int | None = None
    is_counted: bool = False  # by the server
    can_be_kept: bool = False  # it is whole, and has no reasoning that a history would leave out
    marks: list[bytes] = field(default_factory=list)
    text: str = ""  # if the whole answer is streamed text
    chunks: int = 0


@dataclass(eq=False, slots=True)
class _Session:
    number: int | None = None  # from its first row
    turns: int = 0
    began_us: int = 0  # of its latest row
    ended_us: int = 0
    has_branched: bool = False


@dataclass(eq=False, slots=True)
class Turn:
    session: _Session
    number: int
    began_us: int
    input_tokens: int  # an estimate, until it ends
    shared_tokens: int
    parent: "Turn | None"  # until it ends
    extends_parent: bool  # it has the parent's prompt unchanged
    is_followed: bool = False
    ids: Ids = ()
    keepable_tokens: int = 0  # of its answer
    keeps_answer: bool = False


class Conversations:
    def __init__(self) -> None:
        self.sessions = 0
        self._prefixes = Prefixes()
        self._by_mark: OrderedDict[bytes, list[Turn]] = OrderedDict()

    def begin(self, shape: PromptShape, at_us: int) -> Turn:
        extended = self._marked([shape.stored_response, shape.earlier_prompt])
        parent = extended or self._marked(shape.earlier_answer)
        history = None
        if extended and shape.stored_response:
            history = Prefix(extended.input_tokens + extended.keepable_tokens)
        input_tokens, shared_tokens = self._prefixes.estimate(shape, history)
        if extended:
            shared_tokens = min(input_tokens, max(shared_tokens, extended.input_tokens + extended.keepable_tokens))
        session = parent.session if parent else _Session()
        if parent:
            parent.is_followed = True
        return Turn(session, session.turns + 1, at_us, input_tokens, shared_tokens, parent, bool(extended))

    def end(self, turn: Turn, shape: PromptShape, answer: Answer) -> Row:
        if answer.input_tokens:
            turn.input_tokens = answer.input_tokens
            self._prefixes.learn_token_size(shape, answer.input_tokens)
        elif answer.text and not shape.stored_response:
            self._prefixes.learn_from_answer(answer.text, answer.chunks)
            turn.input_tokens, _ = self._prefixes.estimate(shape, None)
        turn.ids = self._prefixes.add(shape, turn.input_tokens, answer.cached_tokens, _inherited(turn, shape, answer))
        turn.keeps_answer = _keeps_answer(turn, answer.cached_tokens)
        turn.keepable_tokens = (answer.output_tokens or 0) if answer.can_be_kept else 0
        session = turn.session
        if turn.parent and not turn.keeps_answer:
            session.has_branched |= turn.parent.keeps_answer or not _is_next(turn, turn.parent)
        turn.parent = None
        self._remember(turn, [*shape.digests[-1:], *answer.marks])
        return self._row(turn, answer)

    def _row(self, turn: Turn, answer: Answer) -> Row:
        """Requests of one conversation that overlap become turns with no pause between them."""
        session = turn.session
        delay_ms = None
        if session.number is None:
            session.number = self.sessions
            self.sessions += 1
        else:
            delay_ms = max(0, turn.began_us - session.ended_us) // 1000
        session.turns += 1
        turn.number = session.turns
        session.began_us = max(session.began_us, turn.began_us)
        session.ended_us = answer.ended_us
        counted = {"input_length": answer.input_tokens, "output_length": answer.is_counted}
        return Row(
            timestamp=session.began_us // 1000,
            session_id=session.number,
            delay=delay_ms,
            input_length=turn.input_tokens,
            output_length=answer.output_tokens,
            estimated=[name for name, is_counted in counted.items() if not is_counted],
            keeps_answer=turn.keeps_answer,
            block_size=BLOCK_TOKENS,
            hash_ids=list(itertools.chain(*turn.ids)),
        )

    def _marked(self, marks: list[bytes]) -> Turn | None:
        for mark in marks:
            if turns := self._by_mark.get(mark):
                return next((turn for turn in reversed(turns) if not turn.is_followed), turns[-1])
        return None

    def _remember(self, turn: Turn, marks: list[bytes]) -> None:
        for mark in marks:
            self._by_mark[mark] = [*self._by_mark.pop(mark, []), turn][-_TURNS_WITH_ONE_MARK:]
        while len(self._by_mark) > _REMEMBERED_MARKS:
            self._by_mark.popitem(last=False)


def _inherited(turn: Turn, shape: PromptShape, answer: Answer) -> Prefix | None:
    """What it shares with its parent beyond its text: a server may keep the history, or ignore a part that changed."""
    parent = turn.parent
    if parent is None:
        return None
    if shape.stored_response:
        return Prefix(parent.input_tokens, parent.ids)
    return Prefix(min(parent.input_tokens, answer.cached_tokens or 0), parent.ids)


def _is_next(turn: Turn, parent: Turn) -> bool:
    return turn.extends_parent and parent.number == turn.session.turns


def _keeps_answer(turn: Turn, cached: int | None) -> bool:
    """Ids cannot say that a prompt holds the answer before it, which a server has in its cache. Such a turn is played
    as the real history with more behind it. No other prompt can then share that by its ids, so it is done only where
    the answer matters and the conversation has never done anything but grow."""
    parent = turn.parent
    if parent is None or turn.session.has_branched or not _is_next(turn, parent):
        return False
    kept = parent.keepable_tokens
    if turn.input_tokens <= parent.input_tokens + kept:
        return False
    if parent.keeps_answer:
        return True
    was_computed_again = cached is not None and parent.input_tokens / 2 < cached <= parent.input_tokens + kept / 2
    return kept > _NOTABLE_ANSWER_SHARE * turn.input_tokens and not was_computed_again
