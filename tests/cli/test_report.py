import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from phasescope.cli.commands.report import report
from phasescope.cli.options.flags import Flags
from phasescope.cli.output.results import check_paths, deliver, write_text
from phasescope.errors import InputError
from phasescope.sources.results import read_results
from tests.finished_runs import mixed, record, refusing, sweep


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(record(sweep(2, 4, seconds=4), Path("run.db")))


def invoke(*words, **options):
    return CliRunner(**options).invoke(report, words, catch_exceptions=False)


def test_it_writes_every_output(recording):
    result = invoke("run.db", "--json", "new/a.json", "--csv", "a.csv", "--html", "a.html")
    summary = read_results(recording).summary
    assert (result.exit_code, result.stderr) == (0, "")
    assert "4 users" in result.stdout
    assert json.loads(Path("new/a.json").read_text()) == json.loads(msgspec.json.encode(summary))
    assert len(Path("a.csv").read_text().splitlines()) == 1 + summary.requests.sent
    assert Path("a.html").read_text(encoding="utf-8").startswith("<!doctype html>")


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_holds_the_json_alone(name):
    result = invoke("run.db", "--json", name)
    assert json.loads(result.stdout)["schema"] == 1
    assert "TTFT" in result.stderr


def test_a_failed_run_is_reported_with_status_0():
    result = invoke(record(refusing(), Path("failed.db")))
    assert result.exit_code == 0
    assert "http_500" in result.stdout


def test_a_terminal_without_unicode_gets_ascii():
    assert "-----" in invoke("run.db", charset="latin-1").stdout


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ({"--csv": "profile.toml"}, "this command reads"),
        ({"--csv": "soft"}, "this command reads"),
        ({"--csv": "hard"}, "this command reads"),
        ({"--record": "run.db"}, "never overwritten"),
        ({"--json": "."}, "is a folder"),
        ({"--json": "absent/"}, "is a folder"),
        ({"--json": "profile.toml/a.json"}, "cannot be written"),
        ({"--json": "x" * 300}, "too long"),
        ({"--json": "new/" + "x" * 300}, "too long"),
        ({"--json": "new/a.json", "--csv": "."}, "is a folder"),
        ({"--json": "a", "--csv": "./a"}, "--json and --csv both"),
        ({"--json": "-", "--csv": "/dev/stdout"}, "--json and --csv both"),
    ],
)
def test_paths_that_would_fail_or_destroy_are_refused(paths, cause):
    profile = Path("profile.toml")
    profile.write_text("kept")
    Path("soft").symlink_to(profile)
    Path("hard").hardlink_to(profile)
    with pytest.raises(InputError, match=cause):
        check_paths(paths, [profile])
    assert profile.read_text() == "kept"
    assert not Path("new").exists()


def test_a_missing_folder_is_made_only_by_writing():
    check_paths({"--json": "a/b/c.json", "--csv": os.devnull, "--html": os.devnull, "--record": None}, [])
    assert not Path("a").exists()
    write_text(Path("a/b/c.json"), "{}")
    assert Path("a/b/c.json").read_text() == "{}"


def test_writing_follows_a_link_and_fills_a_pipe():
    Path("link").symlink_to("real")
    write_text(Path("link"), "é")
    assert Path("real").read_bytes() == "é".encode()
    reader, writer = os.pipe()
    with os.fdopen(reader) as pipe, os.fdopen(writer):
        write_text(Path(f"/dev/fd/{writer}"), "piped\n")
        assert pipe.readline() == "piped\n"


def test_one_failed_output_costs_no_other(capsys):
    def rows():
        yield from mixed().rows
        raise OSError(28, "No space left on device")

    Path("a.csv").write_text("earlier")
    assert not deliver(Flags(json="a.json", csv="a.csv", html="a.html"), mixed().summary, mixed().snapshot, rows())
    printed = capsys.readouterr()
    assert "TTFT" in printed.out
    assert "a.csv could not be written: no space left" in printed.err
    assert Path("a.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "a.html", "a.json", "run.db"]


def test_a_closed_pipe_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    program = "from phasescope.cli.commands.report import report; report()"
    with os.fdopen(writer) as pipe:
        command = [sys.executable, "-c", program, "run.db", "--json", "a.json"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert Path("a.json").exists()
