import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET
from msgspec.structs import replace

from phasescope.profile import model
from phasescope.profile.model import API_NAMES, Profile, RequestClass, Setting, Slo, Stage, Target
from phasescope.profile.read import read_profile
from phasescope.profile.write import profile_toml

tokens = st.integers(10, model.MAX_TOKENS)
ordered = st.tuples(tokens, tokens).map(sorted)
lengths = st.one_of(
    tokens,
    ordered.map(lambda ends: model.Uniform(*ends)),
    ordered.map(lambda ends: model.LogNormal(*ends)),
    st.builds(model.Normal, st.floats(10, 1e6), st.floats(0, 1e6)),
)
seconds = st.integers(1, 10**8).map(lambda ms: ms / 1000)
pauses = st.one_of(
    seconds,
    st.tuples(seconds, seconds).map(lambda ends: model.Uniform(*sorted(ends))),
    st.tuples(seconds, seconds).map(lambda ends: model.LogNormal(*sorted(ends))),
    st.builds(model.Normal, seconds, seconds),
)
factors = st.floats(0.001, 1000)
shares = st.floats(0, 1) | st.sampled_from([0.95, 0.999, 0.07])
names = st.text('ab é東."\\=[#', min_size=1, max_size=8).filter(lambda name: name == name.strip())
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e9, 1e9) | names,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)


def every_field(struct, **fields):
    """A field that is added to the model fails here until it has a key."""
    assert fields.keys() == set(struct.__struct_fields__)
    return st.builds(struct, **fields)


def slos(attainment=shares, errors=(None, 0, 0.001, 0.07, 1)):
    limits = {f"{name}_ms": st.none() | st.integers(1, 10**7) for name in model.LIMIT_NAMES}
    return every_field(Slo, **limits, attainment=attainment, errors=st.sampled_from(errors))


def profiles(folder, traced):
    paths = st.sampled_from([str(folder / "data/é.csv"), str(folder.parent / "b.txt"), str(folder.parents[-1] / "c")])
    target = every_field(
        Target,
        url=st.sampled_from([None, "gpu1:8000", "https://host/v1?api-version=1"]),
        model=st.none() | names,
        api=st.sampled_from([None, *API_NAMES]),
        headers=st.just({}),
        extra_body=st.dictionaries(names, json_values, max_size=2),
        ca_cert=st.none() | paths,
        insecure=st.booleans(),
        more_urls=st.sampled_from([UNSET, ("gpu2:8000",), ("gpu2:8000", "gpu3:8000")]),
        replica_header=st.sampled_from([UNSET, "X-Pod"]),
        session_header=st.sampled_from([UNSET, "X-Session"]),
    ).filter(lambda target: target.url or not target.more_urls)
    kind = every_field(
        RequestClass,
        name=names | st.just("default"),
        weight=factors,
        input_tokens=lengths,
        output_tokens=lengths,
        slo=slos(st.just(0.95), [None]),
        prefix_tokens=st.integers(0, 9),
        prefix_pool=st.integers(1, 9),
        turns=lengths,
        turn_tokens=st.none() | lengths,
        think_time_s=pauses,
        model=st.just(UNSET) | names,
        headers=st.just(UNSET),
        extra_body=st.just(UNSET) | st.dictionaries(names, json_values, max_size=2),
        hang_up=shares,
        dataset=st.none() | paths,
        dataset_column=st.none() | names,
        images=st.integers(0, 100),
        image_size=st.sampled_from([(512, 512), (1024, 768)]),
        given_defaults=st.just(UNSET),
    )
    setting = every_field(
        Setting,
        concurrency=st.integers(1, model.MAX_USERS),
        rate=st.none() if traced else st.none() | factors,
        speed=factors if traced else st.none(),
        input_scale=factors,
        output_scale=factors,
        mix=st.dictionaries(st.just("a.b c"), st.just(0) | factors),
        simulator=st.fixed_dictionaries({}, optional={"chunked_prefill": st.booleans(), "batch_limit": st.just(1)}),
        slo=st.none() | slos(),
        paused=st.booleans(),
        captured=st.just(False),
    )
    prompt = every_field(model.LongPrompt, after_s=st.sampled_from([0, 0.001]), input_tokens=tokens)
    stage = every_field(
        Stage,
        setting=setting,
        duration_s=seconds,
        requests=st.none() | tokens,
        long_prompts=st.lists(prompt, max_size=2).map(tuple),
    ).map(lambda stage: replace(stage, requests=None) if stage.setting.paused else stage)
    return every_field(
        Profile,
        name=st.just("p"),
        description=st.text('a"\\\n\r\t\0\x1b\x7fé\ufeff'),
        target=target,
        slo=slos(),
        classes=st.lists(kind, min_size=1, max_size=2, unique_by=lambda kind: kind.name).map(
            lambda kinds: (*kinds, RequestClass("a.b c"))
        ),
        stages=st.lists(stage, min_size=1, max_size=2).map(tuple),
        arrival=st.just("gamma"),
        burstiness=factors,
        warmup_s=seconds,
        ramp_s=st.sampled_from([None, 0, 1.5]),
        stall_timeout_s=seconds,
        seed=st.none() | st.integers(0, 2**63 - 1),
        trace=paths if traced else st.none(),
        trace_time_unit=st.sampled_from([None, "s"]),
        repeat=st.just(1) if traced else st.integers(1, 5),
        trace_block_tokens=st.none() | tokens,
        encoding=st.sampled_from([UNSET, "cp1251"]),
        trace_user=st.just(UNSET),
        given_defaults=st.just(UNSET),
    )


def saved(profile, folder):
    (folder / "p.toml").write_text(profile_toml(profile, folder), encoding="utf-8")
    return read_profile(folder / "p.toml")


@pytest.mark.parametrize("traced", [False, True])
def test_what_is_written_reads_back(tmp_path, traced):
    @settings(derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=["too_slow"])
    @given(profiles(tmp_path, traced))
    def holds(profile):
        assert saved(profile, tmp_path) == profile

    holds()


def test_a_run_driven_by_hand_is_readable(tmp_path):
    profile = Profile(
        slo=Slo(ttft_ms=500, attainment=0.99),
        classes=(RequestClass(output_tokens=model.Uniform(5, 9), dataset=str(tmp_path / "data/a.jsonl")),),
        stages=(
            Stage(Setting(concurrency=3), duration_s=90.00004),
            Stage(Setting(rate=2.0, simulator={"chunked_prefill": True}), long_prompts=(model.LongPrompt(1.5, 8000),)),
        ),
    )
    assert profile_toml(profile, tmp_path).split("\n\n") == [
        '[slo]\nttft = "500ms"\nattainment = "99%"',
        '[[class]]\noutput_tokens = { min = 5, max = 9 }\ndataset = "data/a.jsonl"',
        '[[stage]]\nconcurrency = 3\nduration = "1m30s"',
        "[[stage]]\nrate = 2\nsimulator = { chunked_prefill = true }\n"
        'long_prompts = [{ after = "1.5s", input_tokens = 8000 }]\n',
    ]


def test_leftovers_of_a_run_still_read_back(tmp_path):
    assert saved(Profile(), tmp_path) == Profile(name="p")
    profile = saved(Profile(burstiness=2, stages=(Stage(Setting(concurrency=1), duration_s=0),)), tmp_path)
    assert (profile.arrival, profile.stages[0].duration_s) == ("poisson", 0.001)


def test_secrets_are_left_out(tmp_path):
    target = Target(
        url="https://me:CAN@ARY@host/v1?key=CANARY&api-version=1&CANARY#CANARY",
        headers={"X-Token": "CANARY"},
        extra_body={"api_key": "CANARY", "top_k": 1},
    )
    assert saved(Profile(target=target), tmp_path).target == Target(
        url="https://host/v1?api-version=1", extra_body={"top_k": 1}
    )
    text = (tmp_path / "p.toml").read_text()
    assert "CAN" not in text and "--header" in text
