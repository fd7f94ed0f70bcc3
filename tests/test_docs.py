"""The commands, profiles and links in the README and docs/ work as shown, and no warning is left out."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import pytest
import trustme

from phasescope.cli.options.arguments import recording_path
from phasescope.hints import _HINTS
from phasescope.profile.bundled import bundled_path
from phasescope.profile.read import read_profile
from tests.fake_server import FakeServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# These stand in for a reader's own files. A long recording would take a second to fit, for each command.
RECORDING = ROOT / "tests/recording/format_2.db"
MODEL = ROOT / "tests/prediction/format_1.toml"
FITTED_FOR_REAL = "predict last --concurrency 64"

ADDRESS = re.compile(r"URL|https?://\S+|[\w.]+:\d+(/\S*)?")
TAKE_A_KIND = "Warning|Notice|Fault|warn|notify|_fail|bounded"
FILES_AND_HOSTS = re.compile(r"[\w.]+(?=:\d)|\w+(?=\.jsonl)")
WRITTEN = ("--record", "--save-profile")
INPUTS = {
    "--dataset": '{"prompt": "Why is the sky blue?"}\n{"prompt": "Name three rivers."}\n',
    "--trace": '{"timestamp": 0, "input_length": 50, "output_length": 2, "hash_ids": [0]}\n',
}


def blocks(language):
    for page in PAGES:
        for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            yield page.name, block


def commands():
    lines = (line for _, block in blocks("sh") for line in block.replace("\\\n", " ").splitlines())
    lines = [*lines, *re.findall(r"`(phasescope \w+ [^`]+)`", PAGES[0].read_text())]
    found = (re.match(r"(?:\w+_KEY=\S+ )?(?:uv run )?phasescope (.*?)\s*(?:[>|#].*)?$", line) for line in lines)
    by_form = {FILES_AND_HOSTS.sub("", match[1]): match[1] for match in found if match}  # each form runs once
    return sorted(by_form.values())


def prepared(line, url, folder):
    """The line's words, aimed at the test's own server, with the files that it reads in place."""
    if line != FITTED_FOR_REAL:
        line = line.replace(" last ", " model.toml ")
    words = [url if ADDRESS.fullmatch(word) else word for word in shlex.split(line)]
    for before, word in zip(["", *words], words, strict=False):
        if before in INPUTS and words[0] != "capture":
            (folder / word).write_text(INPUTS[before])
        elif before == "--ca-cert":
            trustme.CA().cert_pem.write_to_path(folder / word)
        elif word == "result.json":
            shutil.copy(ROOT / "tests/other_tools/samples/vllm-detailed.json", folder / word)
        elif word == "model.toml":
            shutil.copy(MODEL, folder / word)
        elif word == "last":
            (folder / "runs").mkdir()
            shutil.copy(recording_path("llama-cpp"), folder / "runs")
        elif word.endswith((".db", ".toml")) and before not in WRITTEN:
            shutil.copy(RECORDING if word.endswith(".db") else bundled_path("chat"), folder / word)
    if words[0] in ("run", "demo", "search", url):  # the last of a repeated flag counts
        words += ["--requests", "2", "--output-tokens", "2", "--warmup", "0", "--ramp", "0", "--no-preflight"]
        words += ["--rate", "100"] if "rate" in line else [] if "--trace" in line else ["--concurrency", "2"]
        words += ["--max", "2"] if words[0] == "search" else []
        words += ["--think-time", "0.1s"] if "--trace" in line else []  # or its users would flood the server
        words += ["--users", "2"] if "--users" in words else []
        words += ["--workers", "2"] if "--workers" in words else []
    if words[0] == "capture":
        words += ["--duration", "0.1s", "--listen", "0"]
    if words[0] == "predict":
        words += ["--output-tokens", "4"]
        words += ["--concurrency", "8"] if "--concurrency" in words else []
        words += ["--requests", "16"] if line != FITTED_FOR_REAL and "--slo" not in words else []
        words += ["--split", "2"] if "--split" in words else []
        words += ["--slo", "ttft=1ms"] if "--slo" in words else []  # the search for a limit ends at its first load
    if words[0] == "probe":
        words.append("--idle-only")  # tests/cli/test_probe.py loads the batch
    return shlex.join(words)


@pytest.mark.parametrize("line", commands())
def test_a_command_runs(line, phasescope, tmp_path):
    if "--ray" in line:
        pytest.skip("tests/cluster covers it")
    if line.startswith("capture") and "--save-profile" in line:
        pytest.skip("it needs a server with traffic, as tests/capture has")
    if line.startswith("tune"):  # its server is not installed here, and is never started
        words = [f"no-such-program {word}" if "{port}" in word else word for word in shlex.split(line)]
        assert "could not be run" in phasescope(prepared(shlex.join(words), "", tmp_path), status=3).out
        return
    with FakeServer(ttft_s=0, gap_s=0) as server, FakeServer(ttft_s=0, gap_s=0) as replica:
        command = prepared(line, server.url, tmp_path).replace(
            f"{server.url} {server.url}", f"{server.url} {replica.url}"
        )
        started = phasescope.start(command + (" --port 0" if line.startswith("simulate") else ""), summary=False)
        if line.startswith("simulate"):
            assert started.process.stdout.readline().startswith("http://127.0.0.1:")
            return
        out, err = started.process.communicate(timeout=90)
    assert started.process.returncode in (0, 1), err  # 1 is an SLO that the test's server missed
    assert out.strip()
    assert "Traceback" not in err


@pytest.mark.parametrize(("page", "text"), blocks("toml"), ids=lambda value: value[:12])
def test_a_profile_parses(page, text, tmp_path):
    (tmp_path / "shown.toml").write_text(text)
    assert read_profile(tmp_path / "shown.toml").classes


def test_the_python_example_runs(tmp_path, monkeypatch):
    shutil.copy(recording_path("vllm"), tmp_path / "run.db")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(dict(blocks("python"))["reports.md"], names)
    assert names["second_level"].any()


def last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", "")


def kinds_in_source():
    """Each plain word that is given as a warning's or an error's kind, or is a key in a dict of warnings."""
    for path in (ROOT / "app").rglob("*.py"):
        source = path.read_text()
        if not re.search(f"({TAKE_A_KIND})\\(|warnings\\[", source):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and re.search(f"({TAKE_A_KIND})$", last_name(node.func)):
                given = node.args[:-1]  # the last is the message
            elif isinstance(node, ast.Subscript) and last_name(node.value).endswith("warnings"):
                given = [node.slice]
            else:
                continue
            texts = (each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str))
            yield from (text for text in texts if re.fullmatch("[a-z_]+", text))


def test_the_list_of_warnings_and_errors_is_whole():
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/warnings.md").read_text(), re.MULTILINE)
    listed = set(re.findall(r"`([a-z_]+)`", " ".join(first_cells)))
    hinted = {kind for kind in _HINTS if not kind.startswith("http_")}
    assert listed == {*kinds_in_source(), *hinted}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
