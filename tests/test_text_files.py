import gzip

import pytest

from phasescope import text_files
from phasescope.errors import InputError
from phasescope.text_files import decode_text, open_text

WESTERN = "Où est le café, l’ami?\nIt is by the station.\n"


def read(tmp_path, raw):
    (tmp_path / "file").write_bytes(raw)
    with open_text(tmp_path / "file") as file:
        return file.read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_line_ends_and_gzip_make_no_difference(tmp_path, encoding):
    raw = WESTERN.replace("\n", "\r\n").encode(encoding)
    assert decode_text(raw, "file") == read(tmp_path, raw) == read(tmp_path, gzip.compress(raw)) == WESTERN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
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
        ("Привет, мир".encode("cp1251"), "Save it as UTF-8"),
    ],
    ids=["cut", "damaged", "bomb", "cyrillic"],
)
def test_a_fault_is_named(tmp_path, raw, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, raw)
