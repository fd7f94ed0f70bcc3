"""A level's replicas as figures and verdicts, by the code that makes those of one server."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs
from msgspec.structs import asdict

from phasescope.analysis.diagnosis.diagnose import diagnose, step_figures
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.diagnosis.start import start_verdict
from phasescope.analysis.diagnosis.verdicts import Diagnosis, Verdict
from phasescope.analysis.figures.measure import Period, figures_of, ratio
from phasescope.analysis.figures.summary import Figures, Replica, Role
from phasescope.analysis.fleet import counting
from phasescope.analysis.fleet.counting import Tally
from phasescope.analysis.fleet.pages import page_name
from phasescope.analysis.fleet.settings import of_one_replica, with_limit_unless_passed
from phasescope.analysis.fold.counters import ReplicaCounters, ReplicaKey, ServerCounters, TimeSlice, merged
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import PerSecond
from phasescope.analysis.fold.step_log import typical_sample
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.sample import StepSample, shown_costs

_FEWEST_TIMED_SHARE = 0.1  # of an even share of the requests; fewer are streams that fitted no engine's clock
_NO_STREAMS = Verdict("unclear", "It only computes prompts.")


@dataclass
class Counted:
    """What was counted for the replicas in a level."""

    replicas: dict[ReplicaKey, ReplicaCounters]
    pages: dict[str, ServerCounters]
    samples: dict[ReplicaKey, StepSample]
    largest_batches: dict[ReplicaKey, int]  # while it settled too
    sent: int  # to all of them, and to none that is known
    answered: int
    # What the open window adds to the level, if it was read by replica.
    open_window: tuple[TimeSlice, StepSample] | None = None


@dataclass(frozen=True)
class ReplicaReading:
    replica: Replica
    evidence: Evidence
    counters: ReplicaCounters
    sample: StepSample | None
    largest_batch: int  # that it surely reached


@dataclass(frozen=True)
class FleetReading:
    replicas: list[ReplicaReading]
    config: SchedulerConfig  # of each
    pages: Mapping[str, ServerCounters] = field(default_factory=dict)
    unplaced: int = 0

    def pool(self, prefills: bool) -> list[ReplicaReading]:
        return [each for each in self.replicas if (each.replica.role == "prefill") == prefills]


def counted_in(fold: Fold, stretches: Sequence[tuple[Span, int]], with_open_window: bool) -> Counted | None:
    """Each stretch is a span, from a moment on. None if no replica is known in any."""
    log = fold.replicas
    if log.names and not log.names_a_fleet:
        return None
    slices: list[TimeSlice] = []
    tallies = []
    samples: dict[ReplicaKey, StepSample] = {}
    open_window = None
    for span, from_us in stretches:
        slices += fold.levels.slices_of(span, from_us)
        tally = Tally(from_us, span.end_us)
        split = None
        if with_open_window and span.end_us is None and log.may_split:
            of_window = fold.requests.of_window()
            split = log.draft(fold.steps.window(span, of_window, fold.now_us, book_waiting=True), of_window, tally)
        in_flight = fold.requests.unfinished()
        if split:
            in_flight.replica[:] = split.names_of(in_flight)
        counting.count_in_flight(tally, in_flight, fold.now_us, fold.ratio, fold.steps.idle)
        tallies.append(tally.replicas)
        for part in split.parts if split else ():
            samples[part.key] = log.sample(span, part.key).followed_by(part.accounted.sample)
        if split and split.streaming:
            latest = TimeSlice()
            for accounted in split.streaming:
                accounted.add_to(latest, from_us, float("inf"))
            open_window = latest, fold.steps.sample(span).followed_by(typical_sample(split.streaming))
    replicas = merged([*tallies, *(each.replicas for each in slices)])
    if not replicas:
        return None
    first = stretches[0][0]
    whole_level = [*tallies, *(each.replicas for each in fold.levels.slices_of(first, first.start_us))]
    requests = [counters for each in slices for counters in each.classes.values()]
    return Counted(
        replicas=replicas,
        pages=merged([each.pages for each in slices]),
        samples={key: samples.get(key) or log.sample(first, key) for key in replicas},
        largest_batches={
            key: max((each[key].totals.steps.batch_max for each in whole_level if key in each), default=0)
            for key in replicas
        },
        sent=sum(each.sent for each in requests),
        answered=sum(len(each.ttft_us) for each in requests),
        open_window=open_window,
    )


def read_fleet(fold: Fold, counted: Counted, whole: Evidence, period: Period) -> FleetReading | None:
    """`whole` is the level's own. None if it is not known to have had several replicas."""
    replicas = _members(fold, counted)
    streaming = [each.requests for key, each in replicas.items() if not key.prefills]
    if len(replicas) < 2 or 2 * sum(len(each.ttft_us) for each in streaming) < counted.answered:
        return None
    prefill_workers = len(replicas) - len(streaming)
    config = of_one_replica(whole.config, len(streaming), prefill_workers)
    period = replace(period, per_second=PerSecond(), turned_away_us=0)
    readings = [
        _read_replica(fold, counted, key, replicas[key], replace(whole, config=config), period)
        for key in sorted(replicas, key=_reading_order)
    ]
    return FleetReading(readings, config, counted.pages, max(0, counted.sent - sum(each.sent for each in streaming)))


def _members(fold: Fold, counted: Counted) -> dict[ReplicaKey, ReplicaCounters]:
    replicas = {key: each for key, each in counted.replicas.items() if each.requests.sent or each.held_us}
    if fold.replicas.known_by == "timing":
        fewest = _FEWEST_TIMED_SHARE * counted.answered / max(1, len(replicas))
        return {key: each for key, each in replicas.items() if each.requests.sent > fewest}
    # A worker that has moved to the other pool may still be finishing what it had.
    begun = {key.name for key, each in replicas.items() if each.requests.sent}
    replicas = {key: each for key, each in replicas.items() if each.requests.sent or key.name not in begun}
    served = {page_name(key.name) for key in replicas}
    if served <= counted.pages.keys():  # so pages and replies call the replicas alike
        for name in counted.pages.keys() - served:
            replicas[ReplicaKey(name, fold.replicas.pages.latest[name].role == "prefill")] = ReplicaCounters()
    return replicas


def _reading_order(key: ReplicaKey) -> tuple[object, ...]:
    """Prefill workers first, and "worker-2" before "worker-10"."""
    return not key.prefills, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), key.name), key.name


def _read_replica(
    fold: Fold, counted: Counted, key: ReplicaKey, counters: ReplicaCounters, whole: Evidence, period: Period
) -> ReplicaReading:
    totals = replace(counters.totals, server=counted.pages.get(page_name(key.name), ServerCounters()))
    figures = figures_of(counters.requests, period, fold.slo_for(whole.setting, None), None)
    figures = structs.replace(figures, noise={})  # their intervals would need each replica's own seconds
    role = _role(key, counters, whole.config)
    evidence = replace(
        whole,
        totals=replace(totals, client=whole.totals.client),
        figures=figures,
        config=with_limit_unless_passed(whole.config, totals.steps.batch_max),
        classes=(),
        by_timing=fold.replicas.known_by == "timing",
    )
    sample = counted.samples.get(key) if evidence.shows_steps else None
    server_us = totals.steps.server_prefill_us
    replica = Replica(
        **asdict(_without_streams(figures) if key.prefills else figures),
        name=key.name,
        role=role,
        in_flight=ratio(counters.held_us, period.length_us) or 0,
        prefill_share=min(1, ratio(server_us, period.length_us) or 0) if _shows_prefill(key, evidence) else None,
        steps=step_figures(
            evidence, shown_costs(sample, (), None, evidence.config) if sample and fold.finished else None
        ),
        server=evidence.metrics,
        diagnosis=_of_a_prefill_worker(evidence) if key.prefills else diagnose(evidence),
    )
    reached = round(evidence.batch_mean) if evidence.by_timing else counted.largest_batches.get(key, 0)
    return ReplicaReading(replica, evidence, counters, sample, reached)


def _role(key: ReplicaKey, counters: ReplicaCounters, config: SchedulerConfig) -> Role | None:
    if key.prefills:
        return "prefill"
    computes_most_prompts = 0 < 2 * counters.prefilled_elsewhere < counters.requests.sent
    return "decode" if config.prefill_pool and not computes_most_prompts else None


def _shows_prefill(key: ReplicaKey, evidence: Evidence) -> bool:
    return bool(evidence.waits.overhead_us) if key.prefills else evidence.shows_steps


def _without_streams(figures: Figures) -> Figures:
    throughput = structs.replace(figures.throughput, output_tok_s=None, per_user_tok_s=None)
    bounds = {key: bound for key, bound in figures.lower_bounds.items() if "ttft" in key}
    return structs.replace(figures, throughput=throughput, tpot_ms=None, e2e_ms=None, lower_bounds=bounds)


def _of_a_prefill_worker(evidence: Evidence) -> Diagnosis:
    start = start_verdict(evidence, None)
    return Diagnosis(start, _NO_STREAMS, answer=start.evidence)
