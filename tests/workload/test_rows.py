"""Every part of a dataset's row is sent, or the user is told."""

import base64
import gzip
import json

import pytest

from phasescope.errors import InputError
from phasescope.profile.model import Setting
from phasescope.workload import dataset
from phasescope.workload.images import ImageMaker
from phasescope.workload.prompt import Answered

PLAIN = Setting()
FUNCTION = {"name": "find", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
HUMAN = [{"from": "human", "value": "Hi"}]
PNG_URL = ImageMaker((16, 16)).urls(1)[0]
PNG = base64.b64decode(PNG_URL.partition(",")[2])


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def user(content):
    return {"role": "user", "content": content}


def with_image(text, url):
    return user([{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}])


@pytest.mark.parametrize(
    ("row", "messages", "extras"),
    [
        ({"instruction": "When?", "context": "In 1931."}, [user("When?\n\nIn 1931.")], {}),
        ({"instruction": "When?", "context": ""}, [user("When?")], {}),
        ({"prompt": "Hi", "system": "Be brief"}, [{"role": "system", "content": "Be brief"}, user("Hi")], {}),
        ({"conversations": HUMAN, "tools": json.dumps([FUNCTION])}, [user("Hi")], {"tools": TOOLS}),
        (
            {"messages": [user("Hi")], "functions": [FUNCTION], "function_call": {"name": "find"}},
            [user("Hi")],
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "find"}}},
        ),
        ({"prompt": "Hi", "parallel_tool_calls": False}, [user("Hi")], {"parallel_tool_calls": False}),
        ({"texts": [{"contents": ["A", "B"]}], "extra": {"top_k": 3}}, [user("A\n\nB")], {"top_k": 3}),
        ({"text": "Hi", "image": "https://a.test/b.png"}, [with_image("Hi", "https://a.test/b.png")], {}),
        ({"prompt": "B", "history": [["A", "a"]]}, [user("A"), {"role": "assistant", "content": "a"}, user("B")], {}),
        ({"payload": {"messages": [user("Hi")], "seed": 1}}, [user("Hi")], {"seed": 1}),
    ],
)
def test_what_goes_with_a_prompt_is_sent(load, notes, row, messages, extras):
    prompt = load("a.jsonl", lines(row)).first(PLAIN)
    assert (prompt.messages, prompt.extras, notes) == (messages, extras, [])


def test_keys_that_are_not_sent_are_named(load, notes):
    load("a.jsonl", lines({"prompt": "a", "Audio": "a.wav", "empty": None}, {"prompt": "b", "max_tokens": -1}))
    assert notes == ["These keys of a.jsonl are not sent: Audio, max_tokens (where it is no positive number)."]


def test_a_key_first_met_deep_in_a_file_is_a_warning(load, warnings, monkeypatch):
    monkeypatch.setattr(dataset, "HEAD_COST", 10)
    source = load("a.jsonl", lines({"prompt": "a"}, {"prompt": "b", "video": "v"}))
    assert [source.first(PLAIN).messages for _ in "ab"] == [[user("a")], [user("b")]]
    assert "video" in warnings["keys_not_sent"]


def test_a_rows_answer_length_applies_unless_the_class_sets_one(load, notes):
    table = "prompt,output_tokens\na,3\nb,700\n"
    source = load("a.csv", table)
    assert [source.first(PLAIN).output_tokens for _ in "ab"] == [3, 700]
    assert load("a.csv", table, output_tokens=9).first(PLAIN).output_tokens == 9
    assert "output_tokens in a.csv is not used" in notes[0]


def test_only_an_image_file_is_sent(load, notes, tmp_path):
    (tmp_path / "cat.png").write_bytes(PNG)
    (tmp_path / "key.png").write_text("a secret")
    row = {"conversations": [{"from": "human", "value": "<image>\nHi"}], "images": ["cat.png", "key.png"]}
    assert load("a.jsonl", lines(row)).first(PLAIN).messages == [with_image("Hi", PNG_URL)]
    assert "neither a URL nor an image file" in notes[1]


@pytest.mark.parametrize(
    ("rows", "think_time_s"),
    [
        ([{"turns": ["One", "Two"]}], 0),
        ([{"turns": [{"text": "One"}, {"text": "Two", "delay": 250}]}], 0.25),
        ([{"session_id": 1, "text_input": "One"}, {"session_id": 1, "text_input": "Two", "delay": 250}], 0.25),
    ],
)
def test_a_files_own_turns(load, rows, think_time_s):
    source = load("a.jsonl", lines(*rows), turns=9)
    first = source.first(PLAIN)
    second = source.following(Answered(first, "Real"), PLAIN)
    assert [message["content"] for message in second.messages] == ["One", "Real", "Two"]
    assert (first.think_time_s, second.continues) == (think_time_s, False)


def test_turns_that_are_not_sent_are_named(load, notes):
    load("a.jsonl", lines({"turns": ["One", "Two"]}))
    assert "only the first is sent. Give --turns 2" in notes[0]


def test_rows_with_only_lengths_get_synthetic_text(load):
    prompt = load("a.csv", "num_prefill_tokens,num_decode_tokens\n300,7\n").first(PLAIN)
    assert (len(prompt.messages[0]["content"].split()), prompt.output_tokens) == (300, 7)


def test_a_column_is_advised_only_where_one_holds_text(load):
    with pytest.raises(InputError, match="none of these holds text"):
        load("a.json", json.dumps({"data": [{"prompt": "a"}]}))
    with pytest.raises(InputError, match="give it with --trace"):
        load("a.csv", "TIMESTAMP,ContextTokens,GeneratedTokens\n1,2,3\n")


def test_a_gzipped_table(load):
    assert load("a.csv.gz", gzip.compress(b"id;text\n1;Hi\n")).first(PLAIN).messages == [user("Hi")]


def test_parquet(load, tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    rows = [{"messages": [user("Hi") | {"name": None}], "image": {"bytes": PNG, "path": None}}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "written")
    content = (tmp_path / "written").read_bytes()
    assert load("a.parquet", content).first(PLAIN).messages == [with_image("Hi", PNG_URL)]
    with pytest.raises(InputError, match="cut off or damaged"):
        load("a.parquet", content[:-20])
