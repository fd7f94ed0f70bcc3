"""The server's command as words, and the grid of --try."""

import shlex

import pytest

from phasescope.errors import InputError
from phasescope.servers import llama_cpp
from phasescope.servers.config import Change, SchedulerConfig
from phasescope.tune.command import ServerCommand
from phasescope.tune.grid import grid_of


@pytest.mark.parametrize(
    ("typed", "values", "words"),
    [
        ("s --n {n} --j '{\"a\": {n}}'", {"n": 4}, "s --n 4 --j '{\"a\": 4}'"),
        ("s {switch} '' --x", {"switch": ""}, "s '' --x"),
        ("s --n {n}", {"n": "1; rm -rf $HOME"}, "s --n '1; rm -rf $HOME'"),
        ("s --max_num_seqs=2 m \\\n --max-num-seqs 3 --x", {"--max-num-seqs": 8}, "s m --x --max-num-seqs 8"),
        ("s --no-enable-prefix-caching m", {"--enable-prefix-caching": True}, "s m --enable-prefix-caching"),
        ("s --disable-radix-cache --x 1", {"--disable-radix-cache": False}, "s --x 1"),
        ("taskset -c 1 s -np 2 -c 99", {"--parallel": 4, "--ctx-size": 8}, "taskset -c 1 s --parallel 4 --ctx-size 8"),
    ],
)
def test_values_become_words(typed, values, words):
    assert list(ServerCommand.parse(typed).with_values(values).words) == shlex.split(words)


@pytest.mark.parametrize(
    "typed",
    [
        "s --api-key s3cret-value",
        "s --api-key other s3cret-value --port 1",
        "s --hf-token=s3cret-value",
        "HF_TOKEN=s3cret-value s",
        "docker run -e HUGGING_FACE_HUB_TOKEN=s3cret-value image",
        "sh -c 'exec s --api-key s3cret-value'",
        's --config \'{"password": "s3cret-value"}\'',
        "s --remote https://user:s3cret-value@host/x",
    ],
)
def test_no_secret_is_shown(typed):
    shown = ServerCommand.parse(typed).shown()
    assert "s3cret" not in shown and "[hidden]" in shown


def test_a_command_without_secrets_pastes_back_to_itself():
    typed = "CUDA_VISIBLE_DEVICES='0 1' vllm serve a/b --max-num-batched-tokens 4096 --tokenizer t --j '{\"a\": 1}'"
    assert ServerCommand.parse(typed).shown() == typed


@pytest.mark.parametrize(
    ("typed", "reported", "words"),
    [
        ("s -c 8192", 8192, "s --parallel 4 --ctx-size 32768"),
        ("s", 4096, "s --parallel 4 --ctx-size 16384"),
        ("s -np 2 -c 8192", None, "s --parallel 4 --ctx-size 16384"),
        ("s -kvu -c 8192", 8192, "s -kvu -c 8192 --parallel 4"),
        ("docker run -c 512 image", 4096, "docker run -c 512 image --parallel 4 --ctx-size 16384"),
        ("s", None, "s"),
    ],
)
def test_each_of_llama_cpp_s_slots_keeps_its_context(typed, reported, words):
    command = ServerCommand.parse(typed)
    values = command.values_for(llama_cpp.ENGINE, [Change("batch_limit", 4)], SchedulerConfig(), reported)
    assert command.with_values(values).shown() == words


def test_several_tries_multiply_from_their_first_values():
    grid = grid_of(["n=16, 064,16", 'j={"a":1,"b":[2,3]},0.5'], ServerCommand.parse("s {n} {j} {port}"))
    assert [tuple(values.values()) for values in grid] == [
        (n, j) for n in (16, "064") for j in ('{"a":1,"b":[2,3]}', 0.5)
    ]


@pytest.mark.parametrize(
    ("typed", "tries", "cause"),
    [
        ("s 'open", [], "quote"),
        ("A=1", [], "no program"),
        ("s > log", [], "no shell"),
        ("s && t", [], "no shell"),
        ("s ${MODEL}", [], "expands no variable"),
        ("s", ["n=1"], "Put {n}"),
        ("s {n}", ["n"], "name and its values"),
        ("s {n}", ["n="], "no value"),
        ("s {n}", ["n=1", "n=2"], "twice"),
        ("s {port}", ["port=1"], "cannot set it"),
        ("s {n} {m}", [f"{name}={','.join(map(str, range(20)))}" for name in "nm"], "400 set-ups"),
    ],
)
def test_a_wrong_command_names_the_cause(typed, tries, cause):
    with pytest.raises(InputError) as caught:
        grid_of(tries, ServerCommand.parse(typed))
    assert cause in str(caught.value)
