"""What a row may hold beside its prompt: a system message, tools, images, an answer length and a think time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from phasescope.workload.files.cells import Cells
from phasescope.workload.files.record import BadRow, Record, key, shown
from phasescope.workload.images import data_url, is_image_file, is_url
from phasescope.workload.messages import Message, with_system_text
from phasescope.workload.prompt import Turn
from phasescope.workload.row_values import bfcl_tools, chat_tools, text_in, unpacked, unpacked_if_json

_ANSWER_LENGTH_KEYS = (
    *("output_tokens", "output_length", "output_len", "output_tokens_count", "expected_output_len"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_decode_tokens"),
)
# Beside a prompt, a row may hold anything, so only these go into the request as they are.
_BODY_KEYS = ("tool_choice", "parallel_tool_calls", "response_format", "chat_template_kwargs")
# A request body in a row is all meant for a server, but the run decides these.
RUN_KEYS = frozenset({"model", "n", "stream", "stream_options", *_ANSWER_LENGTH_KEYS})
_IMAGE_MARK = "<image>"  # where LLaVA's layout has the image in the text
_MOST_NOTED_KEYS = 100


@dataclass(slots=True)
class RowContents:
    """What the rows so far have held."""

    left_out: dict[str, None] = field(default_factory=dict)  # the keys not sent, in the order met
    body_fields: set[str] = field(default_factory=set)
    answer_length_key: str | None = None
    has_delays: bool = False
    has_images: bool = False
    has_image_links: bool = False  # which the server is to fetch
    has_image_files: bool = False

    def note_image(self, reference: str) -> None:
        self.has_images = True
        self.has_image_links |= reference.startswith("http")

    def leave_out(self, *names: str) -> None:
        self.left_out |= dict.fromkeys(names[: _MOST_NOTED_KEYS - len(self.left_out)])


class RowSettings:
    def __init__(self, folder: Path, cells: Cells, contents: RowContents) -> None:
        self._folder = folder  # of the file, which its image paths start from
        self._cells = cells
        self.contents = contents

    def added_to(self, turn: Turn, row: Record, system_keys: Sequence[str] = ("system", "system_prompt")) -> Turn:
        """Adds what a row may hold beside its prompt."""
        if row.fields.keys() <= row.taken:
            return turn
        messages = turn.messages
        images = turn.images
        if messages:
            system_key = row.find(*system_keys)
            system = text_in(row.peek(system_key))
            if system and key(system_key) not in row.taken:
                row.take(system_key)
                messages = with_system_text(system + "\n\n", messages)
            images = images or self.images(row)
        if images:
            messages = [_without_image_mark(message) for message in messages]
        return replace(
            turn,
            messages=messages,
            images=images,
            extras=turn.extras | self._body_fields(row),
            output_tokens=self._answer_length(row) or turn.output_tokens,
        )

    def with_delay(self, turn: Turn, row: Record) -> Turn:
        if not row.find("delay"):
            return turn
        self.contents.has_delays = True
        return replace(turn, delay_s=delay_s(row, self._cells))

    def _answer_length(self, row: Record) -> int | None:
        name = row.find(*_ANSWER_LENGTH_KEYS)
        if not name:
            return None
        try:
            tokens = self._cells.tokens(row, name)
        except BadRow:  # such as -1 for no limit
            tokens = 0
        if tokens:
            self.contents.answer_length_key = name
        else:
            self.contents.leave_out(f"{name} (where it is no positive number)")
        return tokens

    def _body_fields(self, row: Record) -> dict[str, Any]:
        fields = {name: unpacked(row.take(name)) for name in _BODY_KEYS if row.find(name)}
        parallel = fields.get("parallel_tool_calls")
        if isinstance(parallel, str):  # a table's cell
            fields["parallel_tool_calls"] = key(parallel) not in ("false", "0", "no")
        tools_key = row.find("tools", "functions")
        if tools := chat_tools(row.peek(tools_key)):
            row.take(tools_key)
            fields["tools"] = tools
            if row.find("function_call"):
                fields["tool_choice"] = _tool_choice(unpacked(row.take("function_call")))
        elif tools := bfcl_tools(row.peek("function")):
            row.take("function")
            fields["tools"] = tools
        extra_key = row.find("extra", "extra_body")
        if isinstance(row.peek(extra_key), dict):
            for name, value in row.take(extra_key).items():
                if name in RUN_KEYS:
                    self.contents.leave_out(f"{extra_key}.{name}")
                else:
                    fields[name] = value
        self.contents.body_fields.update(fields)
        return fields

    def images(self, row: Record) -> tuple[str, ...]:
        name = row.find("image", "images", "image_url")
        if not name:
            return ()
        found = [self._image(reference) for reference in _image_references(unpacked_if_json(row.take(name)))]
        if None in found:
            self.contents.leave_out(f"{name} (where it is neither a URL nor an image file)")
        images = tuple(filter(None, found))
        for image in images:
            self.contents.note_image(image)
        return images

    def _image(self, reference: Any) -> str | None:
        if isinstance(reference, bytes):
            return data_url(reference)
        if not isinstance(reference, str):
            return None
        if is_url(reference):
            return reference
        for path in (self._folder / reference, Path(reference).absolute()):
            if is_image_file(path):
                self.contents.has_image_files = True
                return str(path)
        return None


def delay_s(record: Record, cells: Cells) -> float:
    """aiperf's think time before a turn, which it gives in milliseconds."""
    delay_ms = cells.number(record, "delay")
    if delay_ms < 0:
        raise BadRow(f"delay is {shown(record.fields['delay'])}. It must be 0 or more milliseconds")
    return delay_ms / 1000


def _tool_choice(function_call: Any) -> Any:
    """From the `function_call` that went with OpenAI's `functions`."""
    if isinstance(function_call, dict):
        return {"type": "function", "function": function_call}
    return function_call


def _image_references(value: Any) -> list[Any]:
    """Each image's URL, path or bytes, out of any lists and of aiperf's and Hugging Face's objects."""
    if isinstance(value, list):
        return [reference for item in value for reference in _image_references(item)]
    if isinstance(value, dict):
        return _image_references(value.get("bytes") or value.get("contents") or value.get("url") or value.get("path"))
    return [value]


def _without_image_mark(message: Message) -> Message:
    content = message.get("content")
    if isinstance(content, str) and _IMAGE_MARK in content:
        return message | {"content": content.replace(_IMAGE_MARK, "").strip()}
    return message
