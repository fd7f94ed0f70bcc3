"""Turns the user's files into text, whatever their encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import TextIO

from phasescope.byte_files import open_bytes
from phasescope.errors import InputError

# Unicode, and the code pages in which Windows saves text.
_ENCODINGS = [
    *("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"),
    *("cp874", "cp932", "gb18030", "cp949", "cp950"),
    *(f"cp{page}" for page in range(1250, 1258)),
]
# A short text fits many encodings, so the usual ones may look this much noisier to the library and still win.
_ALLOWED_NOISE = {"ascii": 3, "utf_8": 3, "cp1252": 0.5}
_SAMPLE_BYTES = 4 * 2**20  # how much of a stream decides its encoding
# A character that is cut in two rules its encoding out, so a sample ends at a separator, outside any surrogate.
_WHOLE_CHARACTERS = re.compile(rb'.*[\n ",](?=[^\xd8-\xdf])', re.DOTALL)


def encoding_of(raw: bytes, name: str) -> str:
    import charset_normalizer  # few runs need it, and every start would pay for it

    # Prompts hold code and symbols, which any threshold rejects as noise. They may also quote a charset.
    matches = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    noise = {
        encoding: match.chaos - _ALLOWED_NOISE.get(encoding, 0)
        for match in matches
        for encoding in match.could_be_from_charset
    }
    if not noise:
        raise InputError(f"{name} is not text. Save it as UTF-8.")
    return min(noise, key=noise.__getitem__).replace("ascii", "utf_8")  # ASCII so far may go on as UTF-8


def is_certain(encoding: str) -> bool:
    """Text in another encoding is hardly ever valid UTF-8, and the other two begin with a byte-order mark."""
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")


@contextmanager
def open_text(path: str | Path, encoding: str = "") -> Iterator[TextIO]:
    """A file of any size as a stream of text. Opening or reading it raises InputError for any fault."""
    with open_bytes(Path(path)) as stream:
        encoding = encoding or encoding_of(_sample(Path(path)), str(path))
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError as error:
            fault = f"{path} is not all in {encoding}"
            if isinstance(error, UnicodeDecodeError):
                fault += f" (near {repr(error.object[max(0, error.start - 8) : error.end + 8])[1:]})"
            raise InputError(f"{fault}. Name its encoding, as in --encoding cp1252, or save it as UTF-8.") from None


def _sample(path: Path) -> bytes:
    with open_bytes(path) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES and (whole := _WHOLE_CHARACTERS.match(sample)):
        return whole[0] + bytes(-whole.end() % 4)  # the rest of its last character, in UTF-16 or UTF-32
    return sample
