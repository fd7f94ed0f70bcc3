import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from phasescope.cli.commands.profiles import profiles
from phasescope.errors import InputError
from phasescope.profile.bundled import bundled_names, bundled_path
from phasescope.profile.options import OPTIONS
from phasescope.profile.read import read_profile

MANUAL = Path(__file__).parents[2] / "docs/profiles.md"


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_profile_is_a_short_bounded_run(name):
    profile = read_profile(bundled_path(name))
    assert profile.slo.limits() and profile.target.url is None
    assert 60 <= sum(stage.duration_s for stage in profile.stages) <= 120


def test_the_list_fits_a_terminal():
    lines = CliRunner().invoke(profiles).output.splitlines()
    rows = [re.split("  +", line) for line in lines[1 : lines.index("")]]
    assert " ".join(row[0] for row in rows) == "agent burst chat code mixed rag reasoning summarize sweep"
    assert {row[1] for row in rows} == {"prefill", "decode", "both phases", "the queue"}
    assert max(map(len, lines)) < 80


def test_one_profile_is_printed_as_it_is():
    assert CliRunner().invoke(profiles, ["rag"]).output == bundled_path("rag").read_text()


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean summarize"):
        CliRunner().invoke(profiles, ["summarise"], catch_exceptions=False)
    assert bundled_path("../pyproject") is None


def test_the_manual_has_every_key_and_right_examples(tmp_path):
    manual = MANUAL.read_text(encoding="utf-8")
    assert [option.key for option in OPTIONS if f"`{option.key}`" not in manual] == []
    for example in re.findall("```toml\n(.*?)```", manual, re.S):
        (tmp_path / "p.toml").write_text(example, encoding="utf-8")
        assert read_profile(tmp_path / "p.toml").stages
