"""What chance decides about a level's conversations, in one numbered sequence.

Every worker walks through the whole sequence and uses its own numbers, so their count changes nothing that is sent.
"""

import random
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from phasescope.profile.model import Profile, Setting
from phasescope.workload.dataset import Dataset, DatasetChoice, DatasetRow, Rounds
from phasescope.workload.files.skips import Notify, Skips
from phasescope.workload.lengths import StratifiedSampler, draw, quantile

_LENGTH_STRATA = 8  # few, so that even a short level covers them all
_MOST_CLASS_STRATA = 100
# The draws of others are kept for a while, since a user who changes workers may be some rounds behind the new one.
_KEPT_ROUNDS = 4
_KEPT_BOUNDS = (256, 4096)


class Draw(NamedTuple):
    class_index: int
    input_tokens: int
    output_tokens: int
    turns: int
    prefix: int  # which of the class's pool
    prefix_is_new: bool  # no earlier draw had it
    seed: int  # for all else about the conversation
    row: DatasetRow | None


class Draws:
    def __init__(self, profile: Profile, notify: Notify, salted: bool) -> None:
        self._profile = profile
        self._prefixes: set[tuple[int, int, int]] = set()
        skips = Skips(notify)
        self._datasets: dict[DatasetChoice, Rounds] = {}
        for choice in dict.fromkeys(DatasetChoice.of(kind) for kind in profile.classes if kind.dataset):
            self._datasets[choice] = Rounds(Dataset(choice, profile.encoding or ""), skips, notify, salted)
        self._salted = salted
        self.begin_level("")

    @property
    def dataset_rows(self) -> tuple[int, ...]:
        """How far it has read each dataset."""
        return tuple(rounds.read for rounds in self._datasets.values())

    def begin_level(self, draw: str, dataset_rows: Sequence[int] = (), users: int = 0) -> None:
        self.drawn = 0
        self._rng = random.Random(f"lengths {self._profile.seed} {draw}")
        self._class_sampler = StratifiedSampler(self._rng)
        self._input_samplers = [StratifiedSampler(self._rng) for _ in self._profile.classes]
        self._output_samplers = [StratifiedSampler(self._rng) for _ in self._profile.classes]
        self._passed: OrderedDict[int, Draw] = OrderedDict()
        fewest, most = _KEPT_BOUNDS
        self._most_passed = min(max(fewest, _KEPT_ROUNDS * users), most)
        for rounds, row in zip(self._datasets.values(), dataset_rows, strict=False):
            rounds.skip_to(row)

    def forget_prefixes(self) -> None:
        self._prefixes.clear()

    def take(self, number: int, setting: Setting) -> Draw:
        """One that is too far behind to have been kept gets the next draw in its place."""
        self.walk_to(number, setting)
        return self._passed.pop(number, None) or self._next(setting)

    def walk_to(self, number: int, setting: Setting) -> None:
        for passed in range(self.drawn, number):
            self._passed[passed] = self._next(setting)
            if len(self._passed) > self._most_passed:
                self._passed.popitem(last=False)

    def _next(self, setting: Setting) -> Draw:
        self.drawn += 1
        index = self._pick_class(setting)
        kind = self._profile.classes[index]
        row = self._datasets[DatasetChoice.of(kind)].take() if kind.dataset else None
        prefix = int(self._rng.random() * kind.prefix_pool)
        cached_as = (index, prefix, row.round if row and self._salted else 0)
        prefix_is_new = cached_as not in self._prefixes
        self._prefixes.add(cached_as)
        return Draw(
            index,
            quantile(kind.input_tokens, self._input_samplers[index].share(_LENGTH_STRATA)),
            quantile(kind.output_tokens, self._output_samplers[index].share(_LENGTH_STRATA)),
            draw(kind.turns, self._rng),
            prefix,
            prefix_is_new,
            self._rng.getrandbits(64),
            row,
        )

    def _pick_class(self, setting: Setting) -> int:
        weights = [setting.mix.get(kind.name, kind.weight) for kind in self._profile.classes]
        if not any(weights):
            weights = [1] * len(weights)
        total = sum(weights)
        rarest = min(filter(None, weights))
        share = self._class_sampler.share(round(min(total / rarest, _MOST_CLASS_STRATA)))
        return bisect_right(list(accumulate(weights)), share * total, hi=len(weights) - 1)
