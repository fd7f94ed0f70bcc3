"""What holds for any run."""

import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.fold import step_log
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.snapshot import ViewOptions
from phasescope.events import NO_USER, OK, Due, Ended, LevelBegan, Sent, ServerReading
from phasescope.profile.model import Setting, Stage
from tests.scripted_runs import Script, comparable, cut, folded, seeded_run, ticks, us

SEEDS = range(12)
LENSES = (ViewOptions(streams=20), ViewOptions(recent=True), ViewOptions("rag", pinned=0))


def everything(fold):
    builder = SnapshotBuilder(fold)
    return comparable([builder.summary(), *map(builder.snapshot, LENSES)])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 10**11), min_size=1, max_size=50), min_size=1, max_size=4))
def test_percentiles_are_within_a_thousandth_of_numpys(parts):
    histograms = [Histogram() for _ in parts]
    for histogram, part in zip(histograms, parts, strict=True):
        histogram.extend(part)
    shares = [0, 0.01, 0.5, 0.9, 0.95, 0.99, 1]
    exact = np.quantile(np.concatenate(parts), shares)
    assert Histogram.merged(histograms).quantiles(shares) == pytest.approx(exact, rel=0.001)


def assert_matches(spread, samples_ms):
    if not len(samples_ms):
        assert spread is None
        return
    assert spread.count == len(samples_ms)
    found = [spread.mean, spread.min, spread.p50, spread.p90, spread.p95, spread.p99, spread.max]
    assert found == pytest.approx(
        [np.mean(samples_ms), *np.percentile(samples_ms, [0, 50, 90, 95, 99, 100])], rel=0.001
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_figures_equal_numpys_on_the_raw_events(seed):
    info, batch = seeded_run(seed)
    batch.outputs.column("doubt_us")[:] = 0
    fold = folded(info, ticks(batch, 500_000))
    from_us = next((span.start_us for span in fold.levels.spans if not span.warmup), np.inf)
    due, sent, ended = ({e.request: e for e in batch.events if type(e) is kind} for kind in (Due, Sent, Ended))
    exact = {"ttft_ms": [], "scheduled_ttft_ms": [], "first_answer_ms": [], "e2e_ms": [], "itl_ms": []}
    for request in np.unique(batch.outputs.request):
        rows = batch.outputs[batch.outputs.request == request]
        at_us, sent_us = rows.at_us, sent[request].at_us
        exact["itl_ms"] += list(np.diff(at_us)[at_us[1:] >= from_us])
        if due[request].at_us >= from_us:
            exact["ttft_ms"].append(at_us[0] - sent_us)
            exact["scheduled_ttft_ms"].append(at_us[0] - due[request].at_us)
            exact["first_answer_ms"] += list(at_us[rows.column("reasoning") == 0][:1] - sent_us)
            exact["e2e_ms"] += [at_us[-1] - sent_us] * (ended[request].outcome == OK)
    summary = SnapshotBuilder(fold).summary()
    for name, samples_us in exact.items():
        assert_matches(getattr(summary, name), np.array(samples_us) / 1000)


@pytest.mark.parametrize("seed", SEEDS)
def test_batch_boundaries_and_pickling_change_nothing(seed):
    rng = random.Random(seed)
    info, whole = seeded_run(seed, longest_level_ms=30_000 if seed % 12 == 0 else 3000)
    batch = whole.split(rng.randrange(whole.watermark_us))[0] if seed % 2 else whole
    moments_us = [rng.randrange(batch.watermark_us) for _ in range(20)]
    moments_us += [max(0, event.at_us - rng.randint(0, 1)) for event in rng.choices(batch.events, k=20)]
    fold = Fold(info)
    for part in cut(batch, moments_us):
        fold.add(part)
        if rng.random() < 0.15:
            SnapshotBuilder(fold).snapshot()
            fold = pickle.loads(pickle.dumps(fold))
    assert everything(fold) == everything(folded(info, [batch]))


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_lookout_that_watched_the_run_sees_what_a_new_one_does(seed):
    info, batch = seeded_run(seed)
    fold = Fold(info)
    watching = SnapshotBuilder(fold)
    for part in ticks(batch, 1_000_000):
        fold.add(part)
        assert comparable(watching.snapshot()) == comparable(SnapshotBuilder(fold).snapshot())
    assert watching.summary() == SnapshotBuilder(fold).summary()


@pytest.mark.parametrize("seed", SEEDS)
def test_tokens_and_requests_are_conserved(seed):
    info, batch = seeded_run(seed)
    for event in batch.events:  # so that the levels cover the whole run
        if type(event) is LevelBegan:
            event.stage, event.warmup, event.merges = Stage(Setting(2), requests=9), False, False
    fold = folded(info, ticks(batch, 500_000), collector := RowCollector())
    summary, rows = SnapshotBuilder(fold).summary(), list(collector.rows(fold))
    for parts in (summary.levels, summary.classes.values()):
        assert sum(part.tokens.output for part in parts) == summary.tokens.output
        assert sum(part.tokens.input for part in parts) == summary.tokens.input
        assert sum(part.requests.sent for part in parts) == summary.requests.sent
    assert sum(second.output_tokens for second in summary.series) == summary.tokens.output
    assert sum(second.input_tokens for second in summary.series) == summary.tokens.input
    assert sum(row.output_tokens for row in rows) == summary.tokens.output >= len(batch.outputs)
    assert len(rows) == summary.requests.ok + summary.requests.failed + summary.requests.cancelled


@pytest.mark.parametrize("seed", SEEDS)
def test_each_levels_figures_can_be_made_again_from_the_rows(seed):
    info, batch = seeded_run(seed)
    fold = folded(info, ticks(batch, 500_000), collector := RowCollector())
    rows = list(collector.rows(fold))
    assert [row.due_s for row in rows] == sorted(row.due_s for row in rows)
    for index, level in enumerate(SnapshotBuilder(fold).summary().levels):
        own = [row for row in rows if row.level == index and not row.settling]
        assert len(own) == level.requests.sent
        for name in ("ttft_ms", "scheduled_ttft_ms", "first_answer_ms", "tpot_ms", "e2e_ms"):
            assert_matches(getattr(level, name), [value for row in own if (value := getattr(row, name)) is not None])
        judged = [row.good for row in own if row.good is not None]
        assert (level.slo and level.slo.attainment) == (pytest.approx(np.mean(judged), rel=1e-5) if judged else None)


def test_refused_requests_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(step_log, "_FULL_REQUESTS", 100)
    script = Script().level(0, rate=10)
    for due in range(0, 45_000, 100):
        script.request(due, end=due + 5, outcome="http_429", user=NO_USER)
    fold = script.fold(45_000, finished=False, on_requests=(collector := RowCollector()))
    assert len(fold.requests.of_window()) < 100
    assert len(collector.rows(fold)) == fold.totals.failed == 450


def test_other_traffic_counts_from_the_first_token_in_a_batch_of_any_length():
    script = Script().level(0, 1, requests=1).request(0, [1500, 2500])
    script.events += [ServerReading(us(1000), 9, 0), ServerReading(us(2000), 3, 0)]
    for batches in ([script.batch(3000)], ticks(script.batch(3000), 500_000)):
        assert SnapshotBuilder(folded(script.info, batches)).summary().levels[0].server.other_requests == 2


def test_the_folds_state_does_not_grow_with_tokens():
    def state_bytes(requests):
        script = Script().level(0, 1)
        for due in range(0, requests * 50, 50):
            script.request(due, range(due + 10, due + 50, 2))
        return len(pickle.dumps(folded(script.info, ticks(script.batch(requests * 50), 5_000_000))))

    # The longer run has 40,960 more tokens in 102 more seconds, and the series keeps a few numbers a second.
    assert state_bytes(2100 + 2048) - state_bytes(2100) < 102 * 200
