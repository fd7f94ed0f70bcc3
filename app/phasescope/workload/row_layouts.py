"""What a dataset's row says to send, in any of the usual layouts.

A row is read by taking keys from it: first its prompt, then whatever goes with a prompt, such as a system
message, tools, images and an answer length. The keys that nothing took are noted, so that the user is told.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from phasescope.workload.files.cells import Cells
from phasescope.workload.files.record import BadRow, Record, SkippedRow, is_blank, key, listed, shown
from phasescope.workload.messages import Message, image_urls, user_message
from phasescope.workload.prompt import Turn
from phasescope.workload.row_settings import RUN_KEYS, RowContents, RowSettings
from phasescope.workload.row_values import (
    chat_messages,
    check_sendable,
    is_list_of,
    role_of,
    text_in,
    unpacked,
    unpacked_if_json,
)

_LIST_KEYS = ("messages", "conversations", "conversation")
_TEXT_KEYS = ("prompt", "instruction", "question", "query", "text", "input", "text_input", "texts", "turns")
PROMPT_KEYS = _LIST_KEYS + _TEXT_KEYS  # in order of preference
LENGTH_KEYS = ("input_length", "num_prefill_tokens")  # for a row with no text


@dataclass(frozen=True, slots=True)
class Example:
    first: Turn
    later: tuple[Turn, ...] | None = None  # None where the layout has no turns of its own
    session: str | None = None


class RowParser:
    def __init__(self, path: str, column: str | None = None, *, joins_sessions: bool = False) -> None:
        self.contents = RowContents()
        self.cells = Cells()
        self._column = column
        self._joins_sessions = joins_sessions
        self._settings = RowSettings(Path(path).parent, self.cells, self.contents)

    def parse(self, row: Record) -> Example:
        body_key = row.find("body", "payload")
        if not self._column and isinstance(row.peek(body_key), dict):
            example = self._request_body(row.take(body_key))
        else:
            example = self._prompt(row)
        first = self._settings.added_to(example.first, row)
        session = None
        if self._joins_sessions and row.find("session_id"):
            session = str(row.take("session_id"))
            first = self._settings.with_delay(first, row)
        self.contents.leave_out(*row.untaken())
        check_sendable([first, example.later])
        return Example(first, example.later, session)

    def _request_body(self, body: dict[str, Any]) -> Example:
        """A line of an OpenAI batch, or aiperf's payload."""
        row = Record.of(body)
        example = self._prompt(row)
        first = self._settings.added_to(example.first, row, system_keys=("system", "instructions"))
        extras = {name: body[name] for name in row.untaken() if name not in RUN_KEYS}
        self.contents.body_fields.update(extras)
        self.contents.leave_out(*(name for name in row.untaken() if name in ("model", "n")))
        return Example(replace(first, extras=first.extras | extras), example.later)

    def _prompt(self, row: Record) -> Example:
        names = [self._column] if self._column else PROMPT_KEYS
        present = [name for name in names if key(name) in row.fields]
        if not present:
            return Example(self._without_text(row))
        # In a table an empty prompt is a fault, and no reason to send the next column.
        name = next((name for name in present if row.peek(name) is not None), present[0])
        value = row.take(name)
        if key(name) in _LIST_KEYS:
            value = unpacked(value)
        elif key(name) in ("turns", "texts") or (key(name) == "question" and row.find("function")):
            value = unpacked_if_json(value)
        if key(name) == "texts":
            value = text_in(value) or value
        if value == [] and key(name).startswith("conversation"):
            return _conversation([])
        if is_list_of(str, value) and all(map(str.strip, value)):  # MT-Bench
            return _conversation([Turn([user_message(text)]) for text in value])
        if is_list_of(dict, value):
            return self._listed(value)
        if is_list_of(list, value) and all(is_list_of(dict, turn) for turn in value if turn):  # BFCL
            return _conversation([Turn(chat_messages(turn)) for turn in value if turn])
        if not isinstance(value, str) or is_blank(value):
            found = "empty" if is_blank(value) else shown(value)
            raise BadRow(f"{name} is {found}. It must be text or a list of messages. Fix or remove the row")
        return Example(self._text_turn(row, name, value))

    def _without_text(self, row: Record) -> Turn:
        length_key = row.find(*LENGTH_KEYS)
        if length_key and not self._column:
            return Turn(input_tokens=self.cells.tokens(row, length_key))
        texts = [name for name in row.names if row.find(name) and isinstance(row.peek(name), str)]
        if not self._column and set(map(key, row.names)) <= {"image", "images", "outputlength", "type"}:
            images = self._settings.images(row)
            if images:
                return Turn([user_message("")], images=images)
            texts = []
        raise BadRow(f"found the keys {listed(row.names)}. {column_advice(self._column, texts)}")

    def _text_turn(self, row: Record, name: str, text: str) -> Turn:
        if self._column:
            return Turn([user_message(text)], has_history=True)
        # Alpaca and Dolly keep the text to work on apart from the instruction.
        for subject_key in ("input", "context") if name == "instruction" else ("context",):
            subject = text_in(row.peek(subject_key))
            if subject and subject.strip():
                row.take(subject_key)
                text = f"{text}\n\n{subject}"
        role = "user"
        if key(str(row.peek("role"))) in ("user", "system", "assistant"):
            role = role_of(row.take("role"))
        # In aiperf's sessions, only text_input adds to a history.
        return Turn([*_history(row), {"role": role, "content": text}], has_history=name != "text_input")

    def _listed(self, items: list[dict[str, Any]]) -> Example:
        keys = Record.of(items[0]).fields
        if "from" in keys:
            return self._sharegpt([Record.of(item).fields for item in items])
        if "content" in keys or keys.keys().isdisjoint(("text", "texts", "image", "images")):
            messages = chat_messages(items)
            for url in image_urls(messages):
                self.contents.note_image(url)
            return Example(Turn(messages, has_history=True))
        return self._aiperf_turns(items)

    def _aiperf_turns(self, items: list[dict[str, Any]]) -> Example:
        turns: list[Turn] = []
        lead_in: list[Message] = []  # a system or assistant entry is no request of its own
        for item in items:
            row = Record.of(item)
            turn = self._settings.added_to(self._prompt(row).first, row)
            if turns:
                turn = self._settings.with_delay(turn, row)
            self.contents.leave_out(*row.untaken())
            if turn.messages and turn.messages[-1]["role"] != "user":
                lead_in += turn.messages
                continue
            if turns:  # the server's own answer takes the place of the file's
                lead_in = [message for message in lead_in if message["role"] != "assistant"]
            turns.append(replace(turn, messages=lead_in + turn.messages, has_history=False))
            lead_in = []
        return _conversation(turns)

    def _sharegpt(self, entries: list[dict[str, Any]]) -> Example:
        turns: list[Turn] = []
        system: list[Message] = []
        for entry in entries:
            if "from" not in entry or not isinstance(entry.get("value"), str):
                raise BadRow(f"found a turn with the keys {listed(entry)}. Each needs from, and text in value")
            if is_blank(entry["value"]):
                continue
            role = role_of(entry["from"])
            if role == "user":
                turns.append(Turn([*system, user_message(entry["value"])]))
                system = []
            elif role == "system" and not turns and not system:
                system = [{"role": "system", "content": entry["value"]}]
            elif role != "assistant":
                self.contents.leave_out(f"turns from {entry['from']}")
        return _conversation(turns)


def column_advice(column: str | None, text_keys: Sequence[str]) -> str:
    """--dataset-column is advised only where there is a text that it could name."""
    if column and text_keys:
        return f"None is {shown(column)}: set --dataset-column to one that holds text"
    if text_keys:
        return "A dataset needs prompt, messages, conversations or turns; name any other text with --dataset-column"
    return "A dataset needs prompt, messages, conversations or turns in each row, and none of these holds text"


def _conversation(turns: list[Turn]) -> Example:
    if not turns:  # scraped sets have some, so it is no fault of the file
        raise SkippedRow("empty conversation", "it has no turn from the user")
    return Example(turns[0], tuple(turns[1:]))


def _history(row: Record) -> list[Message]:
    """Alpaca's earlier exchanges, as pairs of a question and its answer."""
    pairs = row.peek("history")
    if not is_list_of(list, pairs) or not all(is_list_of(str, pair) and len(pair) == 2 for pair in pairs):
        return []
    messages = []
    for question, answer in row.take("history"):
        messages += [user_message(question), {"role": "assistant", "content": answer}]
    return messages
