"""One request's content: as a file gives it, and as it is sent."""

import random
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from phasescope.workload.messages import Message


class Turn(Struct, frozen=True, omit_defaults=True):
    """What a file says of one request."""

    messages: list[Message] = []  # with none, the text is synthetic
    input_tokens: int = 0  # of that synthetic text
    output_tokens: int | None = None
    delay_s: float | None = None  # the think time before it
    images: tuple[str, ...] = ()  # URLs, or paths of files that are read when it is sent
    extras: dict[str, Any] = {}  # more body fields, in the form of OpenAI's chat API
    has_history: bool = False  # it is a whole prompt, and not one more message


@dataclass(frozen=True, slots=True)
class Conversation:
    """What the later turns need."""

    turns: int
    rng: random.Random  # its own, so that a seed fixes its lengths in whatever order the answers end
    later_turns: tuple[Turn, ...] | None = None  # a dataset's own; without them, the later turns are synthetic
    prefix: int = 0  # which of its class's pool
    file_round: int = 0  # of its dataset


@dataclass(frozen=True, slots=True)
class Play:
    """Where a user is in a trace's script."""

    index: int  # of the turn
    seed: int  # of the lap, for what chance decides
    salt: int  # of the lap, for its text


@dataclass(slots=True)
class Prompt:
    class_index: int
    messages: list[Message]  # in OpenAI's chat form
    input_tokens: int  # as the server is expected to count them, images included
    output_tokens: int  # as asked for
    extras: dict[str, Any] = field(default_factory=dict)  # more body fields, from a file's row
    turn: int = 1
    shared_tokens: int = 0  # sent before on purpose: a prefix, the history, a trace's blocks
    clipped: bool = False
    synthetic: bool = True
    hang_up_after: int | None = None  # output events
    continues: bool = False  # another turn follows, which needs this one's answer
    think_time_s: float = 0
    conversation: Conversation | None = None
    session: int | None = None  # the same in all turns of a conversation
    trace_row: int | None = None  # the number of the row that it was made from
    play: Play | None = None  # if its user has more turns of a trace's session to play
    answer_in_its_place: "Answered | None" = None  # of a primer, whose own answer is cut short


@dataclass(frozen=True, slots=True)
class Answered:
    """A conversation between two turns."""

    prompt: Prompt
    text: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()
    used_tokens: int | None = None  # the prompt and what goes back of the answer, by the server's count
    reasoning: Message = field(default_factory=dict)  # the fields that take it back to the server with a tool call
