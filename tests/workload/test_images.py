import base64
import struct
import zlib

import pytest

from phasescope.errors import InputError
from phasescope.profile.model import Profile, RequestClass, Setting
from phasescope.workload.images import ImageMaker
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration
from phasescope.workload.validate import check_fit

PLAIN = Setting()


def decoded(url):
    """The size and the filtered rows of a PNG, with every checksum checked."""
    png = base64.b64decode(url.removeprefix("data:image/png;base64,"), validate=True)
    at = 8
    chunks = {}
    while at < len(png):
        (length,) = struct.unpack_from(">I", png, at)
        body = png[at + 4 : at + 8 + length]
        assert struct.unpack_from(">I", png, at + 8 + length) == (zlib.crc32(body),)
        chunks[body[:4]] = chunks.get(body[:4], b"") + body[4:]
        at += 12 + length
    return struct.unpack_from(">II", chunks[b"IHDR"]), zlib.decompress(chunks[b"IDAT"])


@pytest.mark.parametrize("size", [(16, 16), (17, 18), (333, 19), (20, 501)])
def test_images_are_valid_and_differ_in_their_pixels(size):
    images = [decoded(url) for url in ImageMaker(size).urls(3)]
    assert {(found, len(rows)) for found, rows in images} == {(size, size[1] * (1 + 3 * size[0]))}
    assert len(set(images)) == 3


def test_every_turn_has_new_images_and_counts_their_tokens():
    kind = RequestClass(input_tokens=50, turns=2, images=2, image_size=(32, 32))
    source = Workload(Profile(classes=(kind,)), Calibration(image_tokens=(((32, 32), 100),)), 1)
    first = source.first(PLAIN)
    second = source.following(Answered(first, "a", used_tokens=260), PLAIN)
    parts = [*second.messages[0]["content"], *second.messages[2]["content"]]
    assert [part["type"] for part in parts] == ["text", "image_url", "image_url"] * 2
    assert len({part["image_url"]["url"] for part in parts if "image_url" in part}) == 4
    assert (first.input_tokens, second.input_tokens) == (250, 510)


def test_images_that_never_fit_are_refused():
    profile = Profile(classes=(RequestClass(images=4),))
    with pytest.raises(InputError, match=r"its images take 4000.*Lower --images"):
        check_fit(profile, 2048, image_tokens={(512, 512): 1000})
