"""A mock server with two slots, whose streams each get a token every 20 ms, a few milliseconds apart."""

from pathlib import Path

import pytest

from phasescope.sources.results import read_results


def test_their_offset_is_not_taken_for_prefill():
    (level,) = read_results(Path(__file__).with_name("independent-streams.db")).summary.levels
    assert level.diagnosis.stream.cause == "decode"
    assert level.diagnosis.gap_split.decode_ms == pytest.approx(20, rel=0.1)
