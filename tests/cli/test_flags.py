"""From flags to the profile that will run."""

import shlex
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from phasescope.cli.commands.run import run
from phasescope.cli.group import phasescope as commands
from phasescope.cli.group import run_command_line
from phasescope.cli.options.arguments import with_arguments
from phasescope.cli.options.flags import flags_from
from phasescope.cli.options.overrides import bounded_for_headless
from phasescope.cli.options.specs import run_spec
from phasescope.errors import InputError
from phasescope.profile.model import Setting, Slo, Stage, Uniform
from phasescope.profile.options import OPTIONS, Section
from tests.fake_server import FakeServer
from tests.program import BARE


def profile_of(line):
    parsed = run.make_context("run", shlex.split(line)).params
    words = parsed.pop("words")
    flags = flags_from(parsed)
    return run_spec(with_arguments(flags, words)).profile


@pytest.mark.parametrize(
    ("line", "stages"),
    [
        ("h:1", [Stage(Setting(1))]),
        ("h:1 -c 2,4", [Stage(Setting(2), 30), Stage(Setting(4), 30)]),
        ("h:1 --rate 1,2 -c 9 -n 5", [Stage(Setting(9, 1), requests=5), Stage(Setting(9, 2), requests=5)]),
        ("h:1 --request-rate inf --max-concurrency 3 --num-prompts 7", [Stage(Setting(3), requests=7)]),
        ("sweep h:1 -c 3 -d 500ms", [Stage(Setting(3), 0.5)]),
        ("h:1 --trace t.csv --speed 2 -c 4", [Stage(Setting(4, speed=2))]),
    ],
)
def test_the_load(line, stages):
    assert list(profile_of(line).stages) == stages


def test_a_headless_run_is_bounded():
    assert bounded_for_headless(profile_of("h:1")).stages == (Stage(Setting(1), 30),)


def test_flags_override_a_profile_and_keep_the_rest():
    bundled, changed = profile_of("mixed h:1"), profile_of("h:1 mixed --osl 9 -d 2s --slo tpot=5ms --attainment 90%")
    assert [kind.output_tokens for kind in changed.classes] == [9] * len(bundled.classes)
    assert [kind.input_tokens for kind in changed.classes] == [kind.input_tokens for kind in bundled.classes]
    assert [(stage.setting, stage.duration_s) for stage in changed.stages] == [
        (stage.setting, 2) for stage in bundled.stages
    ]
    assert changed.slo == Slo(tpot_ms=5, attainment=0.9)


def test_goodput_as_other_tools_take_it():
    assert profile_of("--goodput ttft:500 tpot:50 --base-url h:1").slo == Slo(ttft_ms=500, tpot_ms=50)


def test_a_prefix_alone_lengthens_the_default_prompt():
    assert profile_of("h:1 --prefix-tokens 1000").classes[0].input_tokens == Uniform(1064, 1256)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "address"),
        ("chta h:1", "chat"),
        ("h:1 -c 0", "--concurrency"),
        ("h:1 -c 100001", "100,000"),
        ("h:1 --rate nan", "--rate"),
        ("h:1 -d soon", "--duration"),
        ("h:1 --slo tfft=1s", "ttft"),
        ("h:1 --speed 2", "--trace"),
        ("h:1 --rate 1 -c 1,2", "cap"),
        ("h:1 --extra-body [1]", "JSON object"),
        ("""h:1 --extra-body '{"stream":false}'""", "--extra-body"),
        ("h:1 --header nocolon", "Name: value"),
        ("h:1 --input-tokens 50 --prefix-tokens 60", "--prefix-tokens"),
        ("h:1 --arrival constant --burstiness 2", "--burstiness"),
        ("absent.toml h:1", "absent.toml"),
        ("h:1 ''", "empty"),
        ("h:1 --slo ,", "ttft=500ms"),
        ("h:1 --model --headless", "missing"),
        ("h:1 --model \udcff", "UTF-8"),
        ("h:1 --dataset \udcff.txt", "UTF-8"),
        ("h:1 --dataset ~nouser/x", "no user"),
        ("h:1 ~nouser/x.toml", "no user"),
        (f"h:1 --baseline {'x' * 300}", "too long"),
        (f"""h:1 --extra-body '{{"seed":{2**64}}}'""", "64 bits"),
        ("""h:1 --extra-body '{"a":[NaN]}'""", "nan"),
        (f"""h:1 --extra-body '{{"a":{"[" * 200}{"]" * 200}}}'""", "nesting"),
    ],
)
def test_a_wrong_flag_names_the_cause(line, named):
    with pytest.raises((InputError, click.UsageError)) as caught:
        profile_of(line)
    assert named in (caught.value.format_message() if isinstance(caught.value, click.UsageError) else str(caught.value))


def test_an_empty_model_or_output_counts_as_not_given():
    assert profile_of("h:1 --model '' --url '' --json '' --record '' --baseline ''") == profile_of("h:1")


def test_no_flag_that_sets_the_load_or_a_gate_takes_an_unset_variable(capsys):
    optional = ["--api-key", "--url", "--model", "--ca-cert", "--ray", "--baseline"]
    optional += ["--record", "--save-profile", "--json", "--csv", "--html"]
    arguments = {"report": ["llama-cpp"], "compare": ["llama-cpp", "llama-cpp"]}
    for name, command in commands.commands.items():
        for option in command.params:
            if isinstance(option, click.Option) and not option.is_flag and option.opts[0] not in optional:
                assert run_command_line([name, *arguments.get(name, []), option.opts[0], ""]) == 2
                assert option.opts[0] in capsys.readouterr().err


def test_slo_off_drops_a_profiles_limits():
    assert profile_of("chat h:1").slo.limits()
    assert not profile_of("chat h:1 --slo off").slo.limits()


def test_every_key_that_has_a_flag_gives_the_same_profile_either_way(tmp_path):
    """The table of options is all that joins them."""
    headings = {Section.TOP: "", Section.TARGET: "[target]", Section.CLASS: "[[class]]", Section.SLO: "[slo]"}
    typed = {"N": "7", "T": "3s", "SHARE": "40%", "FILE": str(tmp_path / "a.txt")}
    options = [each for each in OPTIONS if each.section in headings and each.flag and each.flag.metavar in typed]
    options = [each for each in options if each.key != "prefix_tokens"]  # whose flag also lengthens the prompt
    assert len(options) > 12
    for option in options:
        value = typed[option.flag.metavar]
        trace = "# none" if option.key in ("trace", "repeat") else 'trace = "t.csv"'
        (tmp_path / "p.toml").write_text(trace)
        by_flag = profile_of(f"h:1 {tmp_path}/p.toml {option.flag.name} {value}")
        (tmp_path / "p.toml").write_text(f'{trace}\n{headings[option.section]}\n{option.key} = "{value}"')
        assert profile_of(f"h:1 {tmp_path}/p.toml") == by_flag, option.key


def test_help_loads_nothing_heavy():
    program = "import sys; from phasescope.cli.group import run_command_line as run; run(['run', '-h']); "
    program += "assert not {'numpy', 'aiohttp', 'textual', 'asyncio'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


def test_help_points_to_the_demo_and_groups_the_flags():
    assert "phasescope demo" in CliRunner().invoke(commands, []).output
    text = CliRunner().invoke(commands, ["run", "--help"]).output
    assert all(heading in text for heading in ("Load:", "Workload:", "Server:", "Examples:"))
    assert "Did you mean report?" in CliRunner().invoke(commands, ["reprot"]).output


def test_the_shell_completes_commands_and_profiles():
    def completions(line):
        env = {"_PHASESCOPE_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return CliRunner().invoke(commands, env=env, prog_name="phasescope").output.split()

    assert completions("phasescope se") == ["plain,search"]
    assert completions("phasescope run ra") == ["plain,rag"]


def test_outputs_are_checked_before_any_load(phasescope, tmp_path):
    (tmp_path / "taken.db").write_text("mine")
    (tmp_path / "p.toml").write_text("seed = 1")
    with FakeServer() as server:
        for flags in ("--record taken.db", "p.toml --save-profile p.toml"):
            phasescope(f"run {server.url} {BARE} {flags}", status=2)
    assert not server.requests
    assert (tmp_path / "taken.db").read_text() == "mine"


def test_a_recording_and_its_profile_send_the_same_load_again(phasescope):
    loads = []
    for line in ("-c 1,2 -n 3 --input-tokens 20..90 --osl 2..9 --record a.db --save-profile a.toml", "a.db", "a.toml"):
        with FakeServer() as server:
            run = phasescope(f"run {server.url} {BARE} {line}")
        lengths = sorted((len(request.words), request.asked) for request in server.requests)
        loads.append(([level["concurrency"] for level in run["levels"]], lengths))
    assert loads[0] == loads[1] == loads[2]
    assert phasescope("replay a.db")["requests.ok"] == 6
