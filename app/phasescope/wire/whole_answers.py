"""Spells an answer that was not streamed as the stream that it would have been, for its API's reader."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from phasescope.wire.values import json_text, objects

Document = dict[str, Any]


def as_stream(api: str, answer: Document) -> bytes:
    line = "{}\n" if api == "ollama" else "data: {}\n\n"
    return "".join(line.format(json.dumps(event)) for event in _EVENTS[api](answer)).encode()


def _chat(answer: Document) -> Iterator[Document]:
    choices = objects(answer.get("choices"))
    yield answer | {"choices": [choice | {"delta": choice.get("message")} for choice in choices]}


def _responses(answer: Document) -> Iterator[Document]:
    for index, item in enumerate(objects(answer.get("output"))):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.function_call_arguments.delta", "output_index": index, "delta": item.get("arguments")}
        kind = "reasoning_text" if item.get("type") == "reasoning" else "output_text"
        for part in objects(item.get("content")):
            yield {"type": f"response.{kind}.delta", "delta": part.get("text")}
    yield {"type": "response.completed", "response": answer}


def _anthropic(answer: Document) -> Iterator[Document]:
    yield {"type": "message_start", "message": answer}
    for index, block in enumerate(objects(answer.get("content"))):
        if "input" in block:
            block = block | {"partial_json": json_text(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block}
    yield {"type": "message_delta", "delta": {"stop_reason": answer.get("stop_reason")}, "usage": answer.get("usage")}


def _ollama(answer: Document) -> Iterator[Document]:
    yield answer | {"done": False}
    yield answer | {"message": None}


_EVENTS: dict[str, Callable[[Document], Iterator[Document]]] = {
    "chat": _chat,
    "completions": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "ollama": _ollama,
}
