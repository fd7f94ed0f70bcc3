import pytest

from phasescope.errors import InputError
from phasescope.profile.model import LogNormal, Profile, RequestClass, Setting, Slo, Stage
from phasescope.profile.read import read_profile

CLEAN = """\
description = "deux étapes – “ici”"
[slo]
ttft = "1s"
[[class]]
name = "chat"
input_tokens = { median = 200, p99 = 2000 }
[[stage]]
concurrency = 2
duration = "2s"
[[stage]]
rate = 6
"""
EXPECTED = Profile(
    name="p",
    description="deux étapes – “ici”",
    slo=Slo(ttft_ms=1000),
    classes=(RequestClass("chat", input_tokens=LogNormal(200, 2000)),),
    stages=(Stage(Setting(concurrency=2), duration_s=2), Stage(Setting(rate=6))),
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "p.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_profile(tmp_path / "p.toml")

    return read


@pytest.fixture
def refusal(read):
    def refusal(content):
        with pytest.raises(InputError) as fault:
            read(content)
        assert "p.toml" in str(fault.value) and str(fault.value).isprintable()
        return str(fault.value)

    return refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_and_line_ends_make_no_difference(read, encoding):
    for line_end in ("\n", "\r\n", "\r"):
        assert read(CLEAN.replace("\n", line_end).encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("comment", "encoding"), [("日本語のコメント、表", "shift_jis"), ("ça, très bien", "mac_roman")]
)
def test_a_comment_in_another_code_page_does_no_harm(read, comment, encoding):
    assert read(CLEAN.encode("ascii", "replace") + f"# {comment}\n".encode(encoding)).stages == EXPECTED.stages


def test_single_and_double_brackets_are_alike_for_one_table(read):
    assert read(CLEAN.replace("[[class]]", "[class]").replace("[slo]", "[[slo]]")) == EXPECTED


def test_defaults(read):
    assert read("# no keys") == Profile(name="p")
    assert read("[[stage]]").stages == (Stage(Setting(concurrency=1)),)
    assert read("trace = 't.csv'\n[[stage]]").stages == (Stage(Setting(speed=1)),)
    assert read("burstiness = 0.5").arrival == "gamma"
    assert [kind.name for kind in read("[[class]]\n[[class]]").classes] == ["class1", "class2"]
    staged = read("[[stage]]\nslo = { tpot = '9ms' }\n[slo]\nttft = 1\nattainment = 90")
    assert staged.stages[0].setting.slo == Slo(tpot_ms=9, attainment=0.9)


def test_paths_are_relative_to_the_profile(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    profile = read("trace = '../t.csv'\ntarget.ca_cert = '~/ca.pem'\n[[class]]\ndataset = 'data\\new.jsonl'")
    assert profile.trace == str(tmp_path.parent / "t.csv")
    assert profile.target.ca_cert == str(tmp_path / "home/ca.pem")
    assert profile.classes[0].dataset == str(tmp_path / "data/new.jsonl")


@pytest.mark.parametrize(
    ("old", "new", "line", "named"),
    [
        ("concurrency", "concurency", 8, "stage 1, concurency: unknown key; did you mean concurrency?"),
        ("concurrency", "Users", 8, "did you mean users?"),
        ("[[class]]", "[[classes]]", 4, "did you mean class?"),
        ("[[class]]\nname", "[class]\nnam", 5, "did you mean name?"),
        ("rate = 6", "warmup = 6", 11, "belongs at the top of the file"),
        ("rate = 6", "zzz = 6", 11, "the choices are concurrency, rate"),
        ("rate = 6", "rate = -6", 11, "stage 2, rate: -6 is not a number above zero"),
        ("rate = 6", "rate = [1, 2]", 11, "one [[stage]] for each"),
        ("rate = 6", "paused = 'yes'", 11, "true or false"),
        ("rate = 6", "[stage.simulator]\nbatch_limit = 0", 12, "stage 2, simulator.batch_limit: 0 is below 1"),
        ("rate = 6", "long_prompts = [{ after = 1 }]", 11, "input_tokens = 8000"),
        ('"2s"', '"soon"', 9, 'duration: "soon" is not a duration'),
        ('"1s"', "500", 3, 'slo.ttft: 500 with no unit means 500 seconds; write "500ms"'),
        ("p99", "p95", 6, "did you mean p99?"),
        ('"chat"', '"a\\u001b[2J"', 5, "one line of text"),
        ('name = "chat"', "slo = { attainment = 0.5 }", 5, "belongs under [slo]"),
        ('name = "chat"', 'dataset = "data\\new.txt"', 5, "backslash"),
        # Keys that are each right alone.
        ('name = "chat"', 'name = "chat"\n[[class]]\nname = "chat"', 7, "another class"),
        ('name = "chat"', "weight = 0", 5, "weight 0"),
        ('name = "chat"', "prefix_tokens = 200", 5, "counted inside input_tokens"),
        ("rate = 6", "mix = { chta = 1 }", 11, "did you mean chat?"),
        ("rate = 6", "mix = { chat = 0 }", 11, "weight 0"),
        ("rate = 6", "speed = 2", 11, "only a trace has a speed"),
        ("rate = 6", "paused = true\nrequests = 1", 12, "a paused stage"),
        ("rate = 6", "duration = 1\nlong_prompts = [{ after = 2, input_tokens = 9 }]", 12, "ends after 1s"),
        ("[slo]", "trace = 't.csv'\n[slo]", 12, "use speed"),
        ("[slo]", "arrival = 'constant'\nburstiness = 2\n[slo]", 3, "gamma"),
        ("[slo]", "[target]\napi = 'respones'\n[slo]", 3, "did you mean responses?"),
        ("[slo]", "[target]\nextra_body = { day = 2024-01-01 }\n[slo]", 3, "JSON"),
        ('duration = "2s"', "", 7, "stage 1: it never ends"),
        # Not TOML.
        ('"2s"', "2s", 9, 'duration: put a value with a unit in quotes, as in "30s"'),
        ('"chat"', "chat", 5, "put text in quotes"),
        ('"chat"', '"chat', 5, "close the quote"),
        ('"chat"', "“chat”", 5, "straight quotes"),
        ('"chat"', '"chat”', 5, "straight quotes"),
        ('"chat"', '"chat",', 5, "end the line"),
        ('"chat"', "", 5, "give the key a value"),
        ('name = "chat"', 'dataset = "C:\\Users\\a.txt"', 5, "backslash"),
        ("rate = 6", "rate: 6", 11, "equals sign"),
        ("rate = 6", "rate\u00a0= 6", 11, "U+00A0"),
        ("rate = 6", "rate = 0,5", 11, "no comma"),
        ("rate = 6", "paused = True", 11, "lower case"),
        ("rate = 6", "rate = 6\nrate = 7", 12, "twice"),
        ("rate = 6", "// rate = 6", 11, "comment with #"),
        ("input_tokens", "input tokens", 6, "join its words"),
        ("median =", "median:", 6, "write a table as"),
        ("[[stage]]", "[stage]", 10, "double brackets"),
        ("[[class]]", "[[class]", 4, "heading"),
    ],
)
def test_a_fault_names_its_line_and_fix(refusal, old, new, line, named):
    message = refusal(CLEAN.replace(old, new))
    assert f"line {line}: " in message and named in message


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('api_key = "CANARY"', "--api-key or PHASESCOPE_API_KEY"),
        ('api_key_env = "CANARY"', "--api-key or PHASESCOPE_API_KEY"),
        ('extra_body = { api_key = "CANARY" }', "--api-key or PHASESCOPE_API_KEY"),
        ('headers = { Authorization = "Bearer $CANARY" }', "--api-key or PHASESCOPE_API_KEY"),
        ('url = "http://host/?key=${CANARY}"', "variable"),
        ('api = "CANARY"', "chat, completions"),
        ('headers = "Authorization: CANARY"', "names and values"),
        ('headers = ["Authorization: CANARY"]', "names and values"),
        ('headers = { "Authorization: CANARY" = "" }', "names and values"),
        ('headers = { X-Token = "CANARY\\n1" }', "X-Token"),
        ("headers = { X-Token = CANARY }", "quotes"),
        ("url = http://me:CANARY@host", "quotes"),
        ('url = [["http://me:CANARY@host"]]', "text"),
    ],
)
def test_no_message_shows_a_secret(refusal, line, named):
    message = refusal(f"[target]\n{line}\n")
    assert "line 2: " in message and named in message and "CANARY" not in message


def test_files_that_are_no_profile(refusal, tmp_path):
    assert "1 MiB" in refusal(CLEAN + "#" * 2**20)
    assert "empty" in refusal("\ufeff\r\n")
    assert "100 classes" in refusal("[[class]]\n" * 101)
    assert "not a text file" in refusal(b"SQLite format 3\0\x10\0\x01")
    assert "not JSON" in refusal('{"stage": []}')
    assert "rich text" in refusal(r"{\rtf1\ansi seed = 1}")
    assert "nested too deeply" in refusal("seed = " + "[" * 5000)
    assert "too many digits" in refusal("seed = " + "9" * 5000)
    for path in (tmp_path, tmp_path / "absent.toml"):
        with pytest.raises(InputError, match="cannot read the profile"):
            read_profile(path)
