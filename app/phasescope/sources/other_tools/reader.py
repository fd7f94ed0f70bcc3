"""Tells by its content which tool wrote a file, and reads it."""

import io
import itertools
from pathlib import Path
from typing import Any

from phasescope.errors import InputError
from phasescope.sources.other_tools import aiperf_records, aiperf_summary, guidellm, level_table, vllm
from phasescope.sources.other_tools.classes import add_classes
from phasescope.sources.other_tools.fields import Fields
from phasescope.sources.other_tools.request_log import BadResult
from phasescope.sources.other_tools.result import ToolResult
from phasescope.text_files import open_text
from phasescope.workload.files.json_stream import MAX_CHARS, MAX_VALUE_CHARS, BadJson, JsonStream
from phasescope.workload.files.record import key, listed
from phasescope.workload.files.table_rows import find_header, widest_header

_WHAT_IS_READ = "Give a recording, the JSON of `vllm bench serve`, aiperf or GuideLLM, or a CSV table of levels"
_HEAD_CHARS = 2**18  # holds any header row, and all of aiperf's CSV
_BULKY_KEYS = ("generated_texts", "telemetry_data", "server_metrics_data", "timeslices", "trace_data")  # and unused


def result_file_in(folder: Path) -> Path | None:
    """The most detailed result in a folder of aiperf's."""
    files = (folder / name for name in (aiperf_summary.RECORDS_NAME, aiperf_summary.SUMMARY_NAME))
    return next((file for file in files if file.is_file()), None)


def read_tool_result(path: Path) -> ToolResult:
    """Raises InputError for a file that is no tool's result, is damaged or is past a limit."""
    try:
        result = _read(path)
    except (BadJson, BadResult) as fault:
        raise InputError(f"{path} {fault}.") from None
    except OSError as fault:
        raise InputError(f"Cannot read {path}: {fault.strerror}. Check that the temporary folder has room.") from None
    add_classes(result)
    return result


def _read(path: Path) -> ToolResult:
    if path.is_file() and path.stat().st_size > MAX_CHARS:
        raise BadResult(f"is over the limit of {MAX_CHARS // 2**30} GiB for a result. Give the tool's summary instead")
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS)
    start = head.lstrip("\ufeff \t\r\n")[:1]
    if not start and len(head) < _HEAD_CHARS:
        raise BadResult(f"is empty. {_WHAT_IS_READ}")
    if start not in "{[":
        return _read_table(path, head)
    with open_text(path) as file:
        return _read_json(path, JsonStream(file))


def _read_table(path: Path, head: str) -> ToolResult:
    head = "\n".join(line[:4096] for line in head.split("\n"))  # the csv module refuses a long cell
    if find_header(head, level_table.is_header):
        return level_table.read_table(path)
    header = find_header(head, lambda keys: {"metric", "avg", "p99"} <= keys)
    if header:
        return aiperf_summary.read_csv(io.StringIO(head), header.separator)
    if "guidellm" in head.lower() or head.startswith(("Run Info", "Type,Run Id", "benchmarks:")):
        raise BadResult("is one of GuideLLM's other outputs. Give the benchmarks.json that it writes")
    widest = widest_header(head)
    if widest and {key("input_tokens"), "concurrency", "rate"} & set(map(key, widest.names)):
        raise BadResult(f"has the columns {listed(widest.names)}. {level_table.COLUMNS}")
    raise BadResult(f"is neither a recording nor a load tester's result. {_WHAT_IS_READ}")


class _Document:
    """One JSON object of a file, with its long lists set aside as they are read."""

    def __init__(self, stream: JsonStream) -> None:
        self.fields: dict[str, Any] = {}
        self.vllm_lists = vllm.RequestLists()
        self.guidellm_result: ToolResult | None = None
        if stream.peek() != "{":
            stream.value()  # which says so if it is not JSON at all
            raise BadResult(f"is JSON, but no load tester's result. {_WHAT_IS_READ}")
        kept_chars = 0
        for name in stream.names():
            is_list = stream.peek() == "["
            if is_list and name in vllm.LISTS:
                self.vllm_lists.read(name, stream)
            elif is_list and name == guidellm.LEVELS_KEY:
                self.guidellm_result = guidellm.read_benchmarks(stream)
            elif name in _BULKY_KEYS:
                stream.skip()
            else:
                kept_chars -= stream.position
                self.fields[name] = stream.value()
                kept_chars += stream.position
            if kept_chars > MAX_VALUE_CHARS:
                raise BadResult(f"is JSON, but no load tester's result. {_WHAT_IS_READ}")


def _read_json(path: Path, stream: JsonStream) -> ToolResult:
    documents = (_Document(stream) for _ in stream.documents())
    first = next(documents, None)
    if first is None:
        raise BadResult(f"is an empty list. {_WHAT_IS_READ}")
    if Fields(first.fields).get("metadata.request_start_ns") is not None:
        records = (document.fields for document in itertools.chain([first], documents))
        return aiperf_records.read_records(records, _summary_beside(path))
    if level_table.is_header(set(map(key, first.fields))) and not vllm.is_run(first.fields):
        return level_table.read_table(path)
    result = _result_of(first)
    for document in documents:
        result.extend(_result_of(document))
    return result


def _result_of(document: _Document) -> ToolResult:
    fields = document.fields
    if document.guidellm_result:
        return guidellm.described(document.guidellm_result, Fields(fields))
    if vllm.is_run(fields):
        return vllm.read_run(fields, document.vllm_lists)
    if aiperf_summary.is_summary(Fields(fields)):
        return aiperf_summary.read_summary(Fields(fields))
    if "schema" in fields and "levels" in fields:
        raise BadResult("is the JSON that phasescope writes. Give the recording of that run, by default under runs/")
    raise BadResult(f"is JSON with the keys {listed(list(fields)[:8])}, and no load tester's result. {_WHAT_IS_READ}")


def _summary_beside(records: Path) -> ToolResult | None:
    """aiperf names it after the records, with or without its own name at the end."""
    stem = records.name.partition(".jsonl")[0]
    for name in (f"{stem}_aiperf.json", f"{stem}.json"):
        try:
            with open_text(records.with_name(name)) as file:
                return aiperf_summary.read_summary(Fields(_Document(JsonStream(file)).fields))
        except (InputError, BadJson, BadResult):
            continue
    return None
