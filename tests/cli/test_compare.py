import json
from dataclasses import replace as with_fields
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.analysis.compare.matching import NamedRun
from phasescope.cli.commands.compare import compare
from phasescope.errors import InputError
from phasescope.sources.results import read_results
from tests.finished_runs import CHAT, RAG, mixed, record, refusing, results, sweep


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, dial in {
        "a": sweep(4, 8),
        "same": sweep(4, 8),
        "slow": sweep(4, 8, classes=(RAG,)),
        "mix": sweep(16, classes=(CHAT, RAG)),
        "other": sweep(3),
        "dead": refusing(8),
        "<b>real": sweep(4, server="vllm"),
    }.items():
        record(dial, folder / f"{name}.db")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def invoke(line):
    return CliRunner(env={"COLUMNS": "80"}).invoke(compare, line.split(), catch_exceptions=False)


def changed(**figures):
    """The mixed run, with these figures in its third level."""
    summary = mixed().summary
    levels = [replace(level, **figures) if index == 2 else level for index, level in enumerate(summary.levels)]
    return NamedRun("run", replace(summary, levels=levels))


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("a.db same.db --max-regression 0%", 0, "PASSED"),
        ("a.db slow.db --max-regression 25%", 1, "B at 8 users: TTFT p50"),
        ("a.db slow.db --max-regression 0.25", 1, "beyond 25%"),
        ("a.db same.db slow.db --max-regression 25", 1, "C at 4 users"),
        ("slow.db a.db --max-regression 25%", 2, "other work to do"),
        ("a.db slow.db", 0, "differ (mix; prompt lengths; answer lengths)"),
        ("a.db dead.db --max-regression 500%", 1, "none succeeded"),
        ("a.db other.db --max-regression 25%", 2, "NOT CHECKED"),
        ("dead.db a.db --max-regression 25%", 2, "NOT CHECKED"),
        ("a.db other.db", 0, "no level in common"),
        ("a.db <b>real.db", 0, "says nothing of the real one"),
        ("a.db same.db --max-regression nan", 2, "write it as 10%"),
    ],
)
def test_status_and_words(line, status, said):
    result = invoke(line)
    assert result.exit_code == status
    assert said in " ".join(result.output.split())
    assert max(map(len, result.stdout.splitlines()), default=0) <= 80


def test_json_and_html():
    result = invoke("a.db same.db <b>real.db --json - --html page.html")
    levels = json.loads(result.stdout)["levels"]
    assert [(level["label"], len(level["runs"])) for level in levels] == [("4 users", 3), ("8 users", 2)]
    difference = levels[1]["runs"][1]["differences"]["tpot_ms.p50"]
    assert difference.items() >= {"change": 0, "judgement": "noise", "small": True}.items()
    page = Path("page.html").read_text(encoding="utf-8")
    assert all(f'class="line run{index}"' in page for index in range(3))
    assert "<b>real" not in page


def test_one_class_alone():
    level = read_results(Path("mix.db")).summary.levels[0]
    result = invoke("mix.db mix.db --class rag --json - --html rag.html")
    figures = json.loads(result.stdout)["levels"][0]["runs"][1]["figures"]
    assert figures["ttft_ms.p50"] == level.classes["rag"].ttft_ms.p50 != level.ttft_ms.p50
    assert figures["output_tok_s"] == level.classes["rag"].throughput.output_tok_s
    assert "class rag alone" in result.stderr
    assert "class rag alone" in Path("rag.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.db", "takes 2 to"),
        ("a.db same.db --html same.db", "overwrite"),
        ("mix.db a.db --class rag", r"a\.db has no class 'rag'"),
    ],
)
def test_wrong_arguments(line, cause):
    with pytest.raises(InputError, match=cause):
        invoke(line)


@pytest.mark.parametrize(
    ("group", "key", "worse", "gated"),
    [
        ("throughput", "output_tok_s", -1, "output_tok_s"),
        ("ttft_ms", "p50", 1, "ttft_ms.p50"),
        ("ttft_ms", "p95", 1, "ttft_ms.p95"),
        ("tpot_ms", "p50", 1, "tpot_ms.p50"),
        ("itl_ms", "p99", 1, None),
    ],
)
def test_the_gate_s_figures_and_limit(group, key, worse, gated):
    def regressed(share):
        own = getattr(mixed().summary.levels[2], group)
        run = changed(
            lower_bounds={}, noise={}, **{group: replace(own, **{key: getattr(own, key) * (1 + worse * share)})}
        )
        return [each.figure for each in compare_runs([changed(lower_bounds={}, noise={}), run], 0.1).gate.regressions]

    assert regressed(0.099) == regressed(-0.5) == []
    assert regressed(0.101) == ([gated] if gated else [])


def test_a_figure_that_vanished_is_a_regression():
    gate = compare_runs([changed(), changed(tpot_ms=None)], 0.1).gate
    assert [(each.level, each.figure) for each in gate.regressions] == [("32 users", "tpot_ms.p50")]


def test_a_load_visited_several_times_is_matched_by_label():
    def run(dial):
        found = results(dial)
        return NamedRun("run", found.summary)

    first = run(sweep(2, seconds=3).run(3, input_scale=2).run(3, input_scale=1))
    second = run(sweep(2, seconds=3).run(3, input_scale=4).run(3, input_scale=2))
    matched = {level.label: [side.level for side in level.runs] for level in compare_runs([first, second]).levels}
    assert matched == {"2 users": [0, 0], "2 users, prompts ×2": [1, 2], "2 users #2": [2], "2 users, prompts ×4": [1]}


def test_shorter_answers_to_one_profile_are_another_workload():
    lengths = mixed().summary.levels[2].output_length
    short = with_fields(changed(output_length=replace(lengths, mean=9, min=6, max=12)), name="short")
    assert "workloads_differ" in [warning.kind for warning in compare_runs([changed(), short]).warnings]
    assert "workloads_differ" not in [warning.kind for warning in compare_runs([changed(), changed()]).warnings]
