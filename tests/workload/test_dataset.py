import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.errors import InputError
from phasescope.profile.model import Profile, RequestClass, Setting
from phasescope.workload import dataset
from phasescope.workload.files import json_rows, json_stream
from phasescope.workload.prompt import Answered
from phasescope.workload.validate import check_files

PLAIN = Setting()
PROMPTS = ["Où est le café, l’ami?", 'Say "hi"; then stop']
QUOTED = ['"' + prompt.replace('"', '""') + '"' for prompt in PROMPTS]


def user(text):
    return {"role": "user", "content": text}


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def sharegpt(*texts):
    return {"conversations": [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]}


def texts(source, count):
    return [source.first(PLAIN).messages[-1]["content"] for _ in range(count)]


LAYOUTS = {
    "prompt.jsonl": "\n\n".join(json.dumps({"Prompt": prompt}, ensure_ascii=False) for prompt in PROMPTS),
    "lines.json": json_lines(*({"messages": [user(prompt)]} for prompt in PROMPTS)),
    "lists.jsonl": json_lines(*([user(prompt)] for prompt in PROMPTS)),
    "indented.jsonl": "\n".join(json.dumps({"prompt": prompt}, indent=2) for prompt in PROMPTS),
    "batch.jsonl": json_lines(*({"body": {"model": "x", "messages": [user(prompt)]}} for prompt in PROMPTS)),
    "strings.json": json.dumps(PROMPTS),
    "sharegpt": json.dumps([sharegpt(prompt, "ok") for prompt in PROMPTS], indent=1),
    "titled.CSV": "My prompts;\n\nId;PROMPT \n" + "".join(f"{n};{cell}\n;\n" for n, cell in enumerate(QUOTED)),
    "one_column.csv": "prompt\n" + PROMPTS[0] + "\n" + QUOTED[1],
    "spreadsheet.txt": "id\tprompt\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(QUOTED)),
    "plain.txt": " \n\n".join(PROMPTS),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_in_every_encoding_gives_the_same_prompts(load, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for line_end in ("\n", "\r\n", "\r"):
            assert texts(load(name, LAYOUTS[name].replace("\n", line_end).encode(encoding)), 4) == PROMPTS * 2


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_with_hardly_any_ascii(load, encoding):
    assert texts(load("a.txt", "東京の天気\n一つの言葉".encode(encoding)), 2) == ["東京の天気", "一つの言葉"]


def test_an_accent_deep_in_a_windows_file(load):
    assert texts(load("a.txt", ("x" * 100_000 + "\ncafé").encode("cp1252")), 2)[1] == "café"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text(max_size=30), max_size=5), st.integers(1, 40), st.sampled_from([None, 1]))
def test_chunk_boundaries_in_an_array_change_nothing(prompts, chunk_chars, indent):
    rows = [{"prompt": prompt, "n": -1.5e10, "flag": False} for prompt in prompts]
    text = json.dumps(rows, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_READ_CHARS", chunk_chars)
        records = list(json_rows.json_records(io.StringIO(text), text))
    assert [record.fields for record in records] == rows
    assert [record.line for record in records] == [2 + 5 * n if indent else 1 for n in range(len(rows))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', "a.jsonl, line 2: this is not valid JSON"),
        ("a.jsonl", '{"colour": "a", "size": 1}\n', "line 1: found the keys colour, size.*--dataset-column"),
        ("a.jsonl", "", "a.jsonl has no prompts"),
        ("a.jsonl", '{"prompt": 5}', 'line 1: prompt is "5"'),
        ("a.jsonl", '{"prompt": "\\ud83d"}', "broken character"),
        ("a.jsonl", '{"messages": [{"role": "usr", "content": "a"}]}', '"usr" is not a known role'),
        ("a.jsonl", '{"conversations": [{"from": "human"}]}', "keys from"),
        ("a.json", '[\n{"prompt": "a"},\n{"prompt"\n "b"}\n]', "line 4: this is not valid JSON"),
        ("a.json", '[\n{"prompt": "a"},\n', "never closes"),
        ("a.json", "[" * 5000, "line 1: this is not valid JSON"),
        ("a.csv", "id,prompt\n1,Hello, world\n", "line 2: there are more cells than columns"),
        ("a.csv", 'id,prompt\n1,"Two\nlines"\n2,"Never closed\n3,b\n', "line 4: this is not valid CSV"),
        ("a.csv", "id,prompt\n1\n", "line 2: prompt is empty"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns have one name"),
        ("a.csv", "id,type,words\n1,question,Why?\n2,question,How?\n", "line 1: found the columns id, type, words"),
        ("a.txt", bytes(range(256)) * 9, "is not text"),
        ("a.xlsx", b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_before_any_load(load, name, content, message):
    with pytest.raises(InputError, match=message):
        load(name, content)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path, message in ((tmp_path / "none.txt", "Cannot read .*none.txt"), (tmp_path, "not a regular file")):
        with pytest.raises(InputError, match=message):
            check_files(Profile(classes=(RequestClass(dataset=str(path)),)))


def test_a_row_over_the_limit_is_refused(load):
    with pytest.raises(InputError, match="line 2: the row is over the limit"):
        load("a.txt", "a\n" + "b" * 2**24)


def test_a_named_column_wins(load):
    assert texts(load("a.csv", "prompt,My Words\na,b\n", dataset_column="my_words"), 1) == ["b"]


def test_an_instruction_keeps_its_input(load):
    assert texts(load("a.jsonl", json_lines({"instruction": "Sort", "input": "b a"})), 1) == ["Sort\n\nb a"]


def test_tools_and_images_pass_through_but_the_files_answer_does_not(load):
    question = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}])
    tools = [{"type": "function", "function": {"name": "f"}}]
    row = {"id": 1, "messages": [question, {"role": "assistant", "content": "A cat"}], "tools": tools}
    prompt = load("a.jsonl", json_lines(row), output_tokens=7).first(PLAIN)
    assert (prompt.messages, prompt.extras) == ([question], {"tools": tools})
    assert (prompt.output_tokens, prompt.synthetic, prompt.input_tokens) == (7, False, 1)


def test_a_batch_keeps_its_body_less_what_the_run_decides(load):
    body = {"model": "x", "max_tokens": 9, "stream": False, "temperature": 0.2, "messages": [user("a")]}
    assert load("a.jsonl", json_lines({"custom_id": "1", "body": body})).first(PLAIN).extras == {"temperature": 0.2}


def test_a_prefix_joins_the_system_message(load):
    row = {"messages": [{"role": "system", "content": "Be brief"}, user("a")]}
    source = load("a.jsonl", json_lines(row), prefix_tokens=10)
    for _ in range(2):
        system, question = source.first(PLAIN).messages
        assert (system["content"].split()[10:], question) == (["Be", "brief"], user("a"))


def test_sharegpt_supplies_its_own_later_turns(load):
    source = load("a.json", json.dumps([sharegpt("One", "x", "Two", "y")]), turns=5)
    second = source.following(Answered(source.first(PLAIN), "Real"), PLAIN)
    assert [message["content"] for message in second.messages] == ["One", "Real", "Two"]
    assert not second.continues


@pytest.mark.parametrize("kept_cost", [0, 2**20])
def test_every_row_is_used_before_any_repeats(load, warnings, monkeypatch, kept_cost):
    monkeypatch.setattr(dataset, "_KEPT_COST", kept_cost)
    source = load("a.txt", "\n".join("abcdef"))
    assert texts(source, 6) == list("abcdef")
    assert not warnings
    assert texts(source, 8) == list("abcdefab")
    assert "after 6 prompts" in warnings["dataset_repeats"]


def test_bad_rows_deep_in_a_large_file_are_skipped_and_counted(load, warnings, monkeypatch):
    monkeypatch.setattr(dataset, "HEAD_COST", 150)
    source = load("a.jsonl", json_lines({"prompt": "a"}, {"prompt": "b"}) + "{\n" * 13 + json_lines({"prompt": "c"}))
    assert texts(source, 7) == list("abcabca")
    assert warnings["skipped_rows"].startswith("Skipped 13 bad rows.")
    assert "a.jsonl, line 3" in warnings["skipped_rows"]
