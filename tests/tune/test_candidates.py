"""What `tune` would try next on recordings of real servers, where the run with that change was recorded too."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from phasescope.events import SearchResult
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Slo
from phasescope.sources.models import observe_file
from phasescope.sources.results import read_results
from phasescope.tune import candidates
from phasescope.tune.command import ServerCommand
from phasescope.tune.trial import Setup, trial_of

RUNS = Path(__file__).parents[1] / "verdicts" / "vllm"


@pytest.fixture(autouse=True)
def few_sizes(monkeypatch):
    monkeypatch.setattr(candidates, "_CHUNKS", (8,))
    monkeypatch.setattr(candidates, "_BATCH_FACTORS", (4,))


def leads(name, flags, slo, folder=RUNS):
    summary = read_results(folder / f"{name}.db").summary
    search = SearchResult("concurrency", None, summary.levels[-1].concurrency, done=True)
    setup = Setup({}, trials=[trial_of(replace(summary, search=search), 0, 60, None, None)])
    observations = observe_file(folder / f"{name}.db")
    demand = Demand(replace(observations.workload, slo=slo))
    return candidates.leads_from(setup, ServerCommand.parse(f"serve m {flags}"), observations, demand, "concurrency")


def test_a_queue_for_the_batch_leads_to_a_larger_one_and_to_no_pair_that_vllm_refuses():
    """With its default batch limit, this server held these 12 users with a TTFT p95 of 3.2 s."""
    found = leads("twelve-batch-4", "--max-num-seqs 4", Slo(ttft_ms=5000))
    assert found[0].values == {"--max-num-seqs": 16} and found[0].predicted >= 12
    assert not any(len(lead.values) > 1 for lead in found)


def test_a_missing_prefix_cache_is_turned_on_and_no_hardware_is_added():
    cached = read_results(RUNS / "prefix-on.db").summary.levels[-1]
    assert cached.ttft_ms.p95 < 2000 and cached.tpot_ms.p95 < 250
    found = leads("prefix-off", "--no-enable-prefix-caching", Slo(ttft_ms=2000, tpot_ms=250))
    assert found[0].values == {"--enable-prefix-caching": True} and found[0].predicted >= 4
    assert {flag for lead in found for flag in lead.values} <= {"--enable-prefix-caching", "--max-num-batched-tokens"}


def test_sglang_s_chunks_that_stop_every_stream_are_mixed():
    found = leads("sglang-chunk-64", "", Slo(ttft_ms=8000, itl_ms=500), Path(__file__).parent)
    assert found[0].values["--enable-mixed-chunk"] is True
