"""Each warning about prompts, load and the client: a run that earns it, and the nearest one that does not."""

import pytest
from msgspec.structs import replace

from phasescope.events import CANCELLED, Due, Pulse, ServerReading, Usage
from tests.scripted_runs import Script


def warnings_of(script):
    return {warning.kind: warning.message for warning in script.summary(5000).warnings}


def answered(prompt=1000, cached=None, asked=5):
    script = Script().level(0, 1)
    for due in range(0, 4000, 200):
        script.request(due, range(due + 100, due + 150, 10), length=1000, asked=asked, usage=Usage(prompt, 5, cached))
    return script


def waiting_since(due):
    return answered().request(due, end=5000, outcome=CANCELLED)


def clipped(count):
    script = answered()
    for index in range(1, 3 * count, 3):
        script.events[index] = replace(script.events[index], clipped=True)
    return script


def users_in_turn(overlap):
    script = Script().level(0, 4, requests=4)
    for user in range(4):
        due = user * (1 if overlap else 500)
        script.request(due, [due + 100, due + 110], user=user)
    return script


def from_a_dataset(cached):
    script = answered(cached=cached)
    script.events = [replace(each, synthetic=False) if type(each) is Due else each for each in script.events]
    return script


def with_hits_in_the_metrics(hits):
    script = from_a_dataset(None)
    script.events += [ServerReading(n * 10**6, cache_hits=n * hits, cache_queries=n * 1000) for n in range(1, 5)]
    return script


def with_prefill_of(prefill_ms):
    return answered().request(4000, [4100, 4110], length=1000, usage=Usage(1000, 2, prefill_ms=prefill_ms))


def worker_using(cpu):
    script = answered()
    script.events += [Pulse(second * 10**6, 0, 10**6, round(cpu * 10**6), (40,)) for second in range(1, 5)]
    return script


@pytest.mark.parametrize(
    ("kind", "said", "run", "earning", "harmless"),
    [
        ("unanswered", "1 request never got a first token", waiting_since, 1000, 4950),
        ("short_answers", "5.00 tokens of the 50.0 asked", lambda asked: answered(asked=asked), 50, 5),
        ("clipped", "2 requests had to be shortened", clipped, 2, 0),
        ("prompts_cut", "in 20 prompts", answered, 400, 1000),
        ("prompt_length", "110% of the asked length", answered, 1100, 1040),
        ("cached_prompts", "of the prompt tokens", lambda cached: answered(cached=cached), 800, 48),
        ("cached_prompts", "took 75%", from_a_dataset, 800, 48),
        ("cached_prompts", "took 75%", with_hits_in_the_metrics, 800, 48),
        ("bogus_usage", "20 of 20 answers", lambda cached: answered(cached=cached), 1001, 0),
        ("bogus_usage", "1 of 21 answers", with_prefill_of, 900, 90),
        ("load_not_reached", "never had more than 1 request in flight", users_in_turn, False, True),
        ("client_lag", "use --workers 2", worker_using, 0.95, 0.5),
    ],
)
def test_a_warning_is_given_when_it_is_earned(kind, said, run, earning, harmless):
    found = warnings_of(run(earning))
    assert list(found) == [kind]
    assert said in found[kind]
    assert warnings_of(run(harmless)) == {}
