import gzip

import pytest

from phasescope import text_files
from phasescope.errors import InputError
from phasescope.text_files import open_text

WESTERN = "Où est le café, l’ami?\nIt is by the station.\n"


def read(tmp_path, raw):
    (tmp_path / "file").write_bytes(raw)
    with open_text(tmp_path / "file") as file:
        return file.read().lstrip("\ufeff")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_line_ends_and_gzip_make_no_difference(tmp_path, encoding):
    raw = WESTERN.replace("\n", "\r\n").encode(encoding)
    assert read(tmp_path, raw) == read(tmp_path, gzip.compress(raw)) == WESTERN


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            (text, "utf-8")
            for text in ("5 × 3\n", "ÀÉÎÕÜ àéîõü\n", "°±²³´µ¶\n", "+ADw- ~{<:~} \n", "\x1b[1mhi\x1b[0m\n")
        ),
        *((text, "cp1252") for text in ("5 × 3\n", "Hi – there\n", "Não há informações, coração.\n")),
        ("Расскажи об истории Москвы.\nНапиши стихи о весне.\n", "cp1251"),
        ("请介绍一下北京的历史。\n写一首关于春天的诗。\n", "gbk"),
        ("東京の歴史を教えてください。\n春についての詩を書いて。\n", "shift_jis"),
        ("서울의 역사를 알려 주세요.\n봄에 대한 시를 써 주세요.\n", "cp949"),
        ("Πες μου για την ιστορία της Αθήνας.\n", "cp1253"),
    ],
)
def test_a_short_text_is_read_as_it_was_written(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "gb18030"])
@pytest.mark.parametrize("shift", range(4))
def test_a_sample_that_ends_inside_a_character(tmp_path, monkeypatch, encoding, shift):
    monkeypatch.setattr(text_files, "_SAMPLE_BYTES", 1024)
    text = "a" * shift + "東京の天気はどうですか😀\n" * 100
    assert read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (gzip.compress(WESTERN.encode())[:-12], "cut off"),
        (gzip.compress(WESTERN.encode())[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"\n" * 2**23), "over 500 times its size"),
        (b"word " * 2**20 + b"caf\xe9 noir", r"not all in utf_8 .near '.* caf\\xe9 noir'.*--encoding"),
    ],
    ids=["cut", "damaged", "bomb", "late accent"],
)
def test_a_fault_is_named(tmp_path, raw, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, raw)
