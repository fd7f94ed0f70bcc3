import json
import random

import pytest

from phasescope.errors import InputError
from phasescope.profile.model import Profile, RequestClass
from phasescope.workload import trace
from phasescope.workload.validate import check_files

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
BURSTGPT = "Timestamp,Model,Request tokens,Response tokens\n"
EXPORT = "request,due_s,outcome,input_tokens,output_tokens,asked_output_tokens\n"


def load(rows):
    return [(round(row.at_s, 3), row.input_tokens, row.output_tokens) for row in rows]


def mooncake(at_ms, input_tokens, hash_ids):
    return json.dumps({"timestamp": at_ms, "input_length": input_tokens, "output_length": 2, "hash_ids": hash_ids})


@pytest.mark.parametrize(
    "content",
    [
        AZURE + "2023-11-16 23:59:59.0000000,1200,5\r\n2023-11-17 00:00:01.5000000,30,2000",
        AZURE + "2023-11-17 00:00:01.5,30,2000\n\n2023-11-16T23:59:59Z,1200,5\n",
        AZURE + "2023-11-16 23:59:59+00:00,1200,5\n" + AZURE + "2023-11-17 01:00:01.5+01:00,30,2000\n",
        AZURE + '11/16/2023 11:59:59 PM,"1,200",5\n11/17/2023 12:00:01.5 AM,30,"2,000"\n',
        AZURE + "16/11/23 23:59:59,1200.0,5\n17/11/23 0:00:01.5,30,2E+03\n",
        AZURE + "01/02/2023 10:00:00,1200,5\n01/02/2023 10:00:02.5,30,2000\n",
        AZURE + '16-Nov-2023 23:59:59,1200,5\n"November 17, 2023 00:00:01.5",30,2000\n',
        AZURE + "1700000000000,1200,5\n1700000002500,30,2000\n",
        "Week 46\n\ngenerated_tokens;timestamp;context tokens\n"
        "5;01.11.2023 23:59:59;1.200\n;;\n2 000;02.11.2023 00:00:01,5;30\n",
        "sep=;\nTimestamp;Request tokens;Response tokens\n999,5;1200;5\n1.002;30;2000\n",
        BURSTGPT + "5,a,1200,5\n7.5,b,30,2000\n",
        EXPORT + "1,3.0,timeout,30,7,2000\n0,0.5,ok,1200,5,9\n",
        "timestamp\tinput_length\toutput_length\n1000\t1200\t5\n3500\t30\t2000\n",
    ],
)
def test_every_format_and_spelling_gives_the_same_load(read, content):
    assert load(read(content)) == [(0, 1200, 5), (2.5, 30, 2000)]


def test_mooncake_rows_know_which_blocks_came_before(read):
    rows = [mooncake(2000, 1500, [0, 1, 3]), mooncake(500, 1200, [0, 1, 2]), mooncake(2000, 600, [4, 1])]
    assert [(row.at_s, row.hash_ids, row.seen_tokens) for row in read("\n".join(rows), "t.jsonl")] == [
        (0, (0, 1, 2), 0),
        (1.5, (0, 1, 3), 1024),
        (1.5, (4, 1), 0),
    ]


def test_failed_burstgpt_requests_are_skipped_and_counted(read, warnings):
    assert load(read(BURSTGPT + "1,a,9,0\n2,a,10,1\n3,a,0,0\n4,a,11,2\n")) == [(0, 10, 1), (2, 11, 2)]
    assert "Skipped 2 failed requests" in warnings["skipped_rows"]
    assert "t.csv, line 2" in warnings["skipped_rows"]


def test_an_exported_request_with_no_prompt_length_gets_the_median(read, warnings):
    rows = read(EXPORT + "0,0,connect,,,64\n1,1,ok,10,1,1\n2,2,ok,20,1,1\n3,3,ok,90,1,1\n")
    assert load(rows)[0] == (0, 20, 64)
    assert "median, 20 tokens" in warnings["guessed_lengths"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (AZURE + "2023-11-16 18:17:03,5,5\nsoon,5,5\n", 't.csv, line 3: TIMESTAMP is "soon"'),
        (AZURE + "2023-11-16 18:17,5,5\n", "a time to the second"),
        (AZURE + "17:04.0,5,5\n", "a time to the second"),
        (AZURE + "45246.76184,5,5\n", "count of days"),
        (AZURE + "01/02/2023 23:59:59,5,5\n02/02/2023 00:00:01,5,5\n", "line 3.*day or the month"),
        (AZURE + "1,-5,5\n", "whole number from 0"),
        (AZURE + "1,5.5,5\n", "whole number from 0"),
        (AZURE + "1,10000001,5\n", "10,000,000"),
        (AZURE + "1,nan,5\n", "not a number"),
        (AZURE + "1,5\n", "line 2: GeneratedTokens has no value"),
        (AZURE, "has no request"),
        (BURSTGPT + '"1,118",a,5,5\n', "decimals or thousands"),
        ("when,size\n1,2\n", "line 1: found the columns when, size.*Mooncake.*Azure.*BurstGPT"),
        ('{"when": 1}', "line 1: found the keys when"),
        (mooncake(0, 100, list(range(7))) + "\n" + mooncake(9, 900, [1, 2]), "--trace-block-tokens"),
        (mooncake(0.5, 100, []) + "\n" + mooncake(2.25, 100, []), "seconds or milliseconds.*--trace-time-unit"),
        ('{"input_length": 5}', "give the file with --dataset"),
        (mooncake(0, 100, ["a"]), "list of whole numbers"),
    ],
)
def test_a_fault_is_named_before_any_load(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_trace_cannot_send_a_dataset():
    with pytest.raises(InputError, match="Use one of them"):
        check_files(Profile(trace="t.csv", classes=(RequestClass(dataset="d.txt"),)))


class TestALargeFile:
    @pytest.fixture(autouse=True)
    def hundred_row_window(self, monkeypatch):
        monkeypatch.setattr(trace, "_WINDOW_COST", 10_000)
        monkeypatch.setattr(trace, "HEAD_COST", 12_500)

    @staticmethod
    def file(times):
        return BURSTGPT + "".join(f"{at_s},a,5,5\n" for at_s in times)

    def test_is_sorted_when_nearly_in_order(self, read):
        rng = random.Random(1)
        times = sorted(range(1000), key=lambda at_s: at_s + rng.uniform(0, 50))
        assert [row.at_s for row in read(self.file(times))] == list(range(1000))

    def test_is_refused_when_in_no_order(self, read):
        with pytest.raises(InputError, match="Sort a file this large"):
            read(self.file(range(1000, 0, -1)))

    def test_skips_and_counts_deep_faults(self, read, warnings):
        assert len(read(self.file([*range(500), "soon", 3, 500]))) == 501
        assert "Skipped 2 bad rows" in warnings["skipped_rows"]
        assert "line 502" in warnings["skipped_rows"]


def test_a_row_with_text_keeps_what_stands_beside_it(read, notes):
    row = {"timestamp": 0, "text": "Hi", "system": "Be brief", "tools": [{"name": "f"}], "max_tokens": 5}
    (found,) = read(json.dumps(row), "t.jsonl")
    assert (len(found.content.messages), list(found.content.extras), found.output_tokens) == (2, ["tools"], 5)
    assert "not sent" not in " ".join(notes)
