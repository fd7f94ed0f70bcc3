"""How a number of workers is best divided between prefill and decode, and whether dividing them pays at all.

The limit rises with the prefill pool until the decode pool is the one that is too small, and then falls. So the search
starts where the two have about equal work, and climbs in ever smaller strides.
"""

from collections.abc import Callable

from phasescope.analysis.figures.capacity import load_text
from phasescope.analysis.figures.predicted import Split, Splits
from phasescope.display import percent
from phasescope.pacing.bracket import By, setting_at
from phasescope.prediction.capacity import LimitSearch
from phasescope.prediction.level_run import LevelRun
from phasescope.prediction.predict import QUICK_EFFORT
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting, Stage
from phasescope.servers.config import SchedulerConfig, workers_text

_FIRST_STRIDE_SHARE = 1 / 8  # of the workers
_CLEAR_GAIN = 1.1  # each limit is found to 4%, from a few hundred requests


def find_splits(
    model: ServerModel, demand: Demand, by: By, base: Setting, workers: int, on_try: Callable[[str], None]
) -> tuple[Splits, LimitSearch]:
    """With the search of whichever holds more: the best split, or the undivided workers."""
    searches: dict[int, LimitSearch] = {}  # by prefill workers

    def limit(prefill_workers: int) -> float:
        if prefill_workers not in searches:
            divided = _divided(model, prefill_workers, workers)
            on_try(workers_text(divided.deployment.config))
            near = max((search.limit.passing or 0 for search in searches.values()), default=0)
            searches[prefill_workers] = LimitSearch(divided, demand, by, base, near)
        return searches[prefill_workers].limit.passing or 0

    best = _balanced_pool(model, demand, base, workers)
    stride = max(1, round(_FIRST_STRIDE_SHARE * workers))
    while stride:
        around = [size for size in (best, best - stride, best + stride) if 0 < size < workers]
        highest = max(around, key=limit)
        if highest == best:
            stride //= 2
        best = highest
    winner = max((0, best), key=limit)
    tried = {
        size: Split(size, workers - size, search.limit.passing, search.cause)
        for size, search in sorted(searches.items())
    }
    beats = _beats(tried[best], tried[0])
    message = _message(by, tried[best], tried[0], beats)
    return Splits(workers, by, tried[best], tried[0], beats, list(tried.values()), message), searches[winner]


def _divided(model: ServerModel, prefill_workers: int, workers: int) -> ServerModel:
    return model.changed(SchedulerConfig(replicas=workers - prefill_workers, prefill_workers=prefill_workers))


def _balanced_pool(model: ServerModel, demand: Demand, base: Setting, workers: int) -> int:
    """With the decode workers at their batch limit, or at half their idle speed."""
    stage = Stage(setting_at(base, "concurrency", 1))
    time = LevelRun(_divided(model, 1, 2).deployment, demand, [stage], QUICK_EFFORT).request_time
    decode_s = time.work_s + time.alone_s / min(time.largest_batch, time.alone_s / time.work_s)
    return min(max(1, round(workers * time.pool_s / (time.pool_s + decode_s))), workers - 1)


def _beats(split: Split, undivided: Split) -> bool | None:
    """A limit that is only a lower bound can win, but cannot lose."""
    for winner, loser in ((split, undivided), (undivided, split)):
        if (winner.best or 0) > _CLEAR_GAIN * (loser.best or 0) and loser.misses_on:
            return winner is split
    return None


def _message(by: By, split: Split, undivided: Split, beats: bool | None) -> str:
    workers = undivided.decode_workers
    if not (split.best or undivided.best):
        return f"No load is predicted to meet the SLO on {workers} workers, divided or not."
    if not split.best:
        return f"No split of {workers} workers is predicted to meet the SLO. Keep them undivided."
    pools = workers_text(SchedulerConfig(replicas=split.decode_workers, prefill_workers=split.prefill_workers))
    found = f"The best split of {workers} workers is {pools}, predicted to hold {_limit_text(by, split)}."
    if not undivided.best:
        return f"{found} Undivided, they meet the SLO at no load."
    whole = f"Undivided, they hold {_limit_text(by, undivided)}"
    if beats is None:
        return f"{found} {whole}, which is too near to tell apart."
    if beats:
        return f"{found} {whole}, so the split holds {percent(split.best / undivided.best - 1)} more."
    return f"{found} {whole}, which is {percent(undivided.best / split.best - 1)} more, so do not divide them."


def _limit_text(by: By, split: Split) -> str:
    return "at least " * (split.misses_on is None) + load_text(by, split.best or 0)
