import pytest

from phasescope.profile import distributions, values
from phasescope.profile.model import LogNormal, Normal, Slo, Uniform

RIGHT = {
    values.duration_s: {"500ms": 0.5, "5m": 300, "1h": 3600, "1m30s": 90, " 2 Min ": 120, "2.5": 2.5, 3: 3, "0": 0},
    distributions.length: {
        200: 200,
        "1.1k": 1100,
        "100..2000": Uniform(100, 2000),
        "1k - 2k": Uniform(1000, 2000),
        "median=200,p99=2k": LogNormal(200, 2000),
        "{ mean = 200, stddev = 0.5 }": Normal(200, 0.5),
    },
    distributions.pause: {
        "2s": 2,
        "1e-3": 0.001,
        "3s..9s": Uniform(3, 9),
        "100..700ms": Uniform(0.1, 0.7),
        "0 to 2 min": Uniform(0, 120),
        "500 ms - 2 s": Uniform(0.5, 2),
        "median=5s,p99=1m": LogNormal(5, 60),
        '{ mean = "5s", stddev = "500ms" }': Normal(5, 0.5),
    },
    values.token_count: {"0": 0, "10_000": 10_000, 5.0: 5},
    values.users: {"100k": 100_000},
    values.rate: {"0.5": 0.5, "5/s": 5, "5 rps": 5},
    values.positive_number: {"2x": 2},
    values.share: {"95%": 0.95, 0.95: 0.95, 95: 0.95, "99.9 %": 0.999, "0.5%": 0.005, "1%": 0.01, 1: 1, 0: 0},
    values.slo_limits: {
        "ttft=500ms,tpot=50ms": Slo(ttft_ms=500, tpot_ms=50),
        "TTFT < 2 s; stall: 0.07": Slo(ttft_ms=2000, stall_ms=70),
        "e2e=1m 30s itl=80 ms,": Slo(e2e_ms=90_000, itl_ms=80),
        "first_answer=8s,errors=0.5%": Slo(first_answer_ms=8000, errors=0.005),
        "errors=0": Slo(errors=0),
        " ": Slo(),
    },
    values.goodput_limits: {
        "ttft:500 tpot:50 e2el:2000": Slo(ttft_ms=500, tpot_ms=50, e2e_ms=2000),
        "time_to_first_token:1s inter_token_latency:7.5": Slo(ttft_ms=1000, tpot_ms=7.5),
    },
}
WRONG = {
    values.duration_s: {"soon": '"30s"', "1m30": "not a duration", -1: "negative", "0,5s": '"30s"', "400d": "365 days"},
    values.positive_duration_s: {"0s": "no time"},
    distributions.length: {
        0: "below 1",
        "128,256": "not a whole number",
        "9..3": "min 9 is above max 3",
        "median=9,p99=3": "median 9 is above p99 3",
        "mean=9,std=3": "did you mean stddev?",
        "min=9": "min and max",
        "mean=9,stddev=-1": "stddev one from 0",
        "1..20000k": "10,000,000 tokens",
    },
    distributions.pause: {"9s..3s": "min 9s is above max 3s", "median=0,p99=1s": "no time", "3s..x": "not a duration"},
    values.token_count: {10_000_001: "10,000,000 tokens"},
    values.users: {100_001: "100,000 users", 1.5: "whole", 10**100: "100,000 users"},
    values.count: {0: "below 1"},
    values.rate: {100_001: "100,000 requests a second", 0: "above zero", "1e-999": "below the limit"},
    values.share: {"101%": "0% to 100%", -0.1: "0% to 100%"},
    values.slo_limits: {
        "ttf=1s": "did you mean ttft?",
        "ttft=500": '"500ms"',
        "tpot=50": '"50ms"',
        "errors=1": '"1%"',
        "errors=5s": '"1%"',
        "ttft": "ttft=500ms",
        "ttft=1s,ttft=2s": "twice",
        "ttft=1s tpot": "ttft: ",
    },
    values.goodput_limits: {"ttft:0": "no time"},
}


@pytest.mark.parametrize("parse", RIGHT)
def test_spellings_that_people_use(parse):
    assert {typed: parse(typed) for typed in RIGHT[parse]} == RIGHT[parse]


@pytest.mark.parametrize("parse", WRONG)
def test_a_refusal_names_the_cause(parse):
    for typed, cause in WRONG[parse].items():
        with pytest.raises(ValueError) as fault:
            parse(typed)
        assert cause in str(fault.value)


@pytest.mark.parametrize("parse", RIGHT | WRONG)
def test_what_is_no_value_gets_a_short_printable_refusal(parse):
    for typed in (float("nan"), float("inf"), "nan", "inf", True, [1], {}, None, "\x1b[2J", "9" * 10_000, "1e999"):
        with pytest.raises(ValueError) as fault:
            parse(typed)
        assert str(fault.value).isprintable() and len(str(fault.value)) < 250


def test_text_reads_back():
    texts = ["0s", "0.25ms", "500ms", "2.5s", "30s", "1m30s", "1h", "100h59.999s"]
    assert [values.duration_text(values.duration_s(text)) for text in texts] == texts
    for length in (7, Uniform(1, 9), LogNormal(200, 2000), Normal(1_234_567.5, 0)):
        assert distributions.length(distributions.length_text(length)) == length
    for slo in (Slo(), Slo(ttft_ms=90_000, tpot_ms=12.5, e2e_ms=1, itl_ms=100, stall_ms=1500)):
        assert values.slo_limits(values.typed_slo(slo)) == slo
