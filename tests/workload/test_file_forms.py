"""Files as people really save them: in a code page, with a total, pasted from a chat, or from BFCL."""

import json

import pytest

from phasescope.errors import InputError
from phasescope.profile.model import Profile, RequestClass, Setting
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration
from phasescope.workload.validate import check_files

PLAIN = Setting()


def texts(source, count):
    return [source.first(PLAIN).messages[-1]["content"] for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "prompt,max_tokens\nfirst,5\nsecond,6\nTotal,11\n"),
        ("a.csv", "id;prompt;max_tokens\n1;first;5\nSubtotal;;5\n2;second;6\nGrand total:;2;11,0\n"),
        ("a.csv", "```csv\nprompt,max_tokens\nfirst,5\nsecond,5\n```\n"),
        ("a.csv", "Here it is:\n```csv\nprompt,max_tokens\nfirst,5\nsecond,5\n```\nAsk if you need more.\n"),
        ("a.txt", "```csv\nprompt,max_tokens\nfirst,5\nsecond,5\n```\n"),
        ("a.md", "| prompt | max_tokens |\n|:---|---:|\n| first| 5 |\n| second| 5 |\n"),
        ("a.txt", "```\nfirst\nsecond\n```"),
        ("a.txt", '```json\n{"prompt": "first"}\n{"prompt": "second"}\n```\n'),
        ("a.json", '```json\n[\n {"prompt": "first"},\n {"prompt": "second"}\n]\n```'),
    ],
)
def test_totals_and_markdown_are_no_prompts(load, name, content):
    assert texts(load(name, content), 4) == ["first", "second"] * 2


def test_what_is_left_out_is_named(load, notes):
    load("a.csv", "prompt,n\nfirst,5\nTotal,5\n")
    assert 'a.csv, line 3: "Total" is left out' in notes[0]


def test_prompts_that_only_resemble_them_are_sent(load):
    source = load("a.csv", 'prompt,kind\n"Fix:\n```\nx\n```",code\nTotal,word\nSum 1 2 3,\n')
    assert texts(source, 3) == ["Fix:\n```\nx\n```", "Total", "Sum 1 2 3"]


def test_a_guessed_encoding_is_named_and_unicode_is_not(load, notes):
    prompts = ["Расскажи об истории Москвы.", "Напиши стихи о весне."]
    for encoding in ("utf-8", "utf-16", "cp1251"):
        assert not notes
        assert texts(load("a.txt", "\n".join(prompts).encode(encoding)), 2) == prompts
    assert notes == [
        f'a.txt is read as cp1251, as in "{prompts[0]}". If that is wrong, name its encoding with --encoding.'
    ]


def test_a_named_encoding_is_used_strictly(tmp_path):
    (tmp_path / "a.txt").write_bytes("Łódź".encode("iso8859_2"))
    classes = (RequestClass(dataset=str(tmp_path / "a.txt")),)
    assert texts(Workload(Profile(classes=classes, encoding="iso8859_2"), Calibration(), 1), 1) == ["Łódź"]
    with pytest.raises(InputError, match="not all in utf-8"):
        check_files(Profile(classes=classes, encoding="utf-8"))


def test_an_accent_past_the_sample_is_refused(load):
    with pytest.raises(InputError, match=r"a\.txt, line 4\d: .*--encoding cp1252"):
        load("a.txt", (("word " * 20_000 + "\n") * 45 + "Où est le café ?\n").encode("cp1252"))


def test_a_given_default_overrides_the_rows(load):
    row = json.dumps({"turns": [{"text": "a", "output_length": 5}, {"text": "b", "delay": 500}]})
    opening = load("a.jsonl", row, turns=2).first(PLAIN)
    assert (opening.output_tokens, opening.think_time_s) == (5, 0.5)
    opening = load("a.jsonl", row, turns=2, given_defaults=("output_tokens", "think_time_s")).first(PLAIN)
    assert opening.output_tokens >= 32 and opening.think_time_s == 0


def test_bfcl(load):
    def tool(name, whole, point, number):
        properties = {"type": {"type": "string"}, "at": {"type": point, "items": {"type": number}}}
        return {"name": name, "parameters": {"type": whole, "properties": properties}}

    opening = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Find one."}]
    question = [opening, [], [{"role": "user", "content": "Another."}]]
    row = {"question": question, "function": [tool("zoo.find", "dict", "tuple", "float")]}
    source = load("bfcl.json", json.dumps(row), turns=3)
    first = source.first(PLAIN)
    second = source.following(Answered(first, "Here"), PLAIN)
    tools = [{"type": "function", "function": tool("zoo_find", "object", "array", "number")}]
    assert first.messages == opening
    assert [message["content"] for message in second.messages[2:]] == ["Here", "Another."]
    assert first.extras == second.extras == {"tools": tools}
