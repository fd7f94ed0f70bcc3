"""A value that the user wrote counts as given, even where it is the default."""

import msgspec
import pytest

from phasescope.cli.commands.run import run
from phasescope.cli.options.arguments import with_arguments
from phasescope.cli.options.flags import flags_from
from phasescope.cli.options.specs import run_spec
from phasescope.profile.model import Profile, Uniform, is_given
from phasescope.profile.write import profile_toml


@pytest.fixture
def resolved(tmp_path):
    def resolved(text, *words):
        (tmp_path / "p.toml").write_text(text)
        parsed = run.make_context("run", [str(tmp_path / "p.toml"), "localhost", *words]).params
        words = parsed.pop("words")
        flags = flags_from(parsed)
        return run_spec(with_arguments(flags, words)).profile

    return resolved


@pytest.mark.parametrize(
    ("text", "words", "given"),
    [
        ("seed = 1", [], False),
        ("seed = 1", ["--output-tokens", "32..128"], True),
        ('[[class]]\noutput_tokens = "32..128"', ["--turns", "2"], True),
        ("[[class]]\noutput_tokens = 5", ["--output-tokens", "32..128"], True),
    ],
)
def test_it_stays_so_in_a_recording_and_a_saved_profile(resolved, tmp_path, text, words, given):
    profile = resolved(text, *words)
    recorded = msgspec.json.decode(msgspec.json.encode(profile), type=Profile)
    saved = resolved(profile_toml(profile, tmp_path))
    assert [is_given(each.classes[0], "output_tokens") for each in (profile, recorded, saved)] == [given] * 3


def test_a_prefix_lengthens_only_a_prompt_whose_length_was_not_given(resolved):
    assert resolved("seed = 1", "--prefix-tokens", "10").classes[0].input_tokens == Uniform(74, 266)
    written = '[[class]]\ninput_tokens = "64..256"'
    assert resolved(written, "--prefix-tokens", "10").classes[0].input_tokens == Uniform(64, 256)


def test_unused_keys_are_not_stored_so_that_a_tune_journal_keeps_its_digest(resolved):
    stored = msgspec.json.encode(resolved("seed = 1", "--output-tokens", "5"))
    assert b"given" not in stored and b"encoding" not in stored
