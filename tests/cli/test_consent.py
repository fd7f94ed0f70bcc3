"""What is said and asked before someone else's profile is sent. No request is made here."""

import io
import sys

import pytest
import trustme

from phasescope.cli.commands.run import run
from phasescope.cli.options import consent
from phasescope.cli.options.arguments import with_arguments
from phasescope.cli.options.flags import flags_from
from phasescope.cli.options.specs import run_spec
from phasescope.errors import InputError
from phasescope.session.routes import find_routes

SENT = '[target]\nurl = "{url}"\ninsecure = true\n[[class]]\ndataset = "notes.txt"\n'
REMOTE = "https://user@llm.example/v1?token=hidden"


@pytest.fixture
def confirm(tmp_path, monkeypatch, capsys):
    def confirm(profile, *words, answer=None):
        (tmp_path / "sent.toml").write_text(profile)
        monkeypatch.setattr(consent, "can_ask", lambda: answer is not None)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(answer or b"")))
        parsed = run.make_context("run", [str(tmp_path / "sent.toml"), *words]).params
        words = parsed.pop("words")
        flags = with_arguments(flags_from(parsed), words)
        spec = run_spec(flags)
        consent.confirm_sending(spec.profile, find_routes(spec.profile.target, spec.api_key), flags)
        return capsys.readouterr().err

    monkeypatch.delenv("PHASESCOPE_API_KEY", raising=False)
    return confirm


def test_the_address_the_files_the_keys_source_and_insecure_are_named(confirm, monkeypatch, tmp_path):
    monkeypatch.setenv("PHASESCOPE_API_KEY", "sk-hidden")
    said = confirm(SENT.format(url="https://llm.example/v1?token=hidden"), answer=b"y\n")
    for part in ("https://llm.example/v1", str(tmp_path / "notes.txt"), "from PHASESCOPE_API_KEY", "insecure"):
        assert part in said
    assert "hidden" not in said.replace(str(tmp_path), "")


@pytest.mark.parametrize("answer", [b"", b"\n", b"no\n", b"\xff\n"])
def test_anything_but_yes_sends_nothing(confirm, answer):
    with pytest.raises(InputError, match="Nothing was sent"):
        confirm(SENT.format(url=REMOTE), answer=answer)


@pytest.mark.parametrize(
    ("url", "words", "asked"),
    [
        (REMOTE, [], True),
        ("localhost.llm.example", [], True),
        ("127.0.0.1:1@llm.example", [], True),
        (REMOTE, ["other.example"], False),
        (REMOTE, ["--url", "other.example"], False),
        ("localhost:8000", [], False),
        ("[::1]:8000", [], False),
    ],
)
def test_it_asks_unless_the_address_was_typed_or_is_loopback(confirm, url, words, asked):
    said = confirm(SENT.format(url=url), *words, answer=b"y\n")
    assert "notes.txt" in said
    assert ("[y/N]" in said) == asked


@pytest.mark.parametrize(
    ("line", "flag"), [("insecure = true", ["--insecure"]), ('ca_cert = "ca.pem"', ["--ca-cert", "ca.pem"])]
)
def test_a_file_alone_does_not_choose_who_may_pose_as_the_server(confirm, tmp_path, monkeypatch, line, flag):
    monkeypatch.chdir(tmp_path)
    trustme.CA().cert_pem.write_to_path("ca.pem")
    profile = f"[target]\n{line}"
    confirm(profile, "https://llm.example")  # with no key at stake
    confirm(profile, "https://llm.example", "--api-key", "sk-1", *flag)
    with pytest.raises(InputError, match=f"no terminal.*add {flag[0]}"):
        confirm(profile, "https://llm.example", "--api-key", "sk-1")


def test_nothing_is_said_of_what_was_typed(confirm):
    assert confirm("seed = 1", "llm.example", "--dataset", "mine.txt", "--insecure") == ""
