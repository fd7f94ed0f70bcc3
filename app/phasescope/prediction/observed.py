"""What a fit needs of the measurements. It is small, and a saved model keeps it so that it can be pooled later."""

from typing import Annotated
from urllib.parse import urlsplit

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from phasescope.analysis.figures.summary import RunWarning
from phasescope.profile.model import MAX_RATE, MAX_USERS, Arrival, Profile, Routing, Setting
from phasescope.servers.config import MAX_REPLICAS, SchedulerConfig
from phasescope.steps.detection import Floats
from phasescope.steps.timings import LoneRequest, NotNegative, Positive, StepGroup, TokenCount

_SEVERAL_STREAMS = 2
# A TTFT this many times what the idlest level suggests is mostly a queue, which says nothing of the costs.
_QUEUED_TIMES = 3
A_CEILING = "ceiling"  # what requests wait for, where a batch limit and a full cache cannot be told apart
CEILINGS = ("batch_limit", "kv_cache", A_CEILING)
PREFILL_POOL = "prefill_pool"  # what they wait for where that is too small
STRATA = 32  # enough for a long tail to keep its weight
Strata = Annotated[tuple[TokenCount, ...], Meta(min_length=STRATA, max_length=STRATA)]


def strata_of(values: Floats, counts: Floats | None = None) -> tuple[int, ...]:
    order = np.argsort(values)
    weights = np.ones(len(values)) if counts is None else counts[order]
    shares = np.append(0, weights.cumsum()) / weights.sum()
    sums = np.append(0, (values[order] * weights).cumsum()) / weights.sum()
    means = STRATA * np.diff(np.interp(np.linspace(0, 1, STRATA + 1), shares, sums))
    return tuple(max(1, round(mean)) for mean in means.tolist())


class Lengths(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The lengths of some requests: the mean of each equally likely stratum, shortest first."""

    prompts: Strata
    answers: Strata
    cached_tokens: NotNegative = 0  # of the mean prompt
    think_time_s: NotNegative = 0

    @property
    def prompt(self) -> float:
        return sum(self.prompts) / STRATA

    @property
    def answer(self) -> float:
        return sum(self.answers) / STRATA

    @property
    def keep_waves(self) -> bool:
        """Users who begin together keep coming back together, since their answers are of one length."""
        return self.answers[STRATA // 4] == self.answers[-1] and not self.think_time_s

    @property
    def cached_share(self) -> float:
        """A prompt's last token is always computed."""
        return min(0.999, self.cached_tokens / self.prompt)

    @property
    def context(self) -> float:
        """Of the mean stream in a batch, where long answers stay longer."""
        return self.prompt + sum(tokens**2 for tokens in self.answers) / sum(self.answers) / 2


class Load(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    users: Annotated[int, Meta(ge=1, le=MAX_USERS)] | None = None  # beside a rate, a cap
    rate: Annotated[float, Meta(gt=0, le=MAX_RATE)] | None = None
    arrival: Arrival = "poisson"
    burstiness: Positive = 1

    def __post_init__(self) -> None:
        if not (self.users or self.rate):
            raise ValueError("a load needs users or a rate")

    @property
    def label(self) -> str:
        return Setting(self.users, self.rate).label()


class Timings(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The figures of a level that a fit compares. None is what the source does not say."""

    requests_s: Positive  # on one replica
    gap_ms: Positive  # the mean over all tokens, so long answers count for more than in TPOT
    tpot_p50_ms: Positive | None = None
    ttft_mean_ms: Positive | None = None
    ttft_p50_ms: Positive | None = None
    ttft_p95_ms: Positive | None = None

    @property
    def ttft_ms(self) -> float | None:
        return self.ttft_p50_ms or self.ttft_mean_ms or self.ttft_p95_ms


class Layout(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The workers that shared a load."""

    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] = 1
    prefill_workers: Annotated[int, Meta(ge=0, le=MAX_REPLICAS)] = 0
    routing: Routing | None = None

    @staticmethod
    def of(config: SchedulerConfig) -> "Layout":
        replicas, prefill = (min(max(0, count), MAX_REPLICAS) for count in (config.replicas or 1, config.prefill_pool))
        return Layout(replicas or 1, prefill, config.routing)

    @property
    def workers(self) -> int:
        return self.replicas + self.prefill_workers

    def put_in(self, config: SchedulerConfig) -> SchedulerConfig:
        return replace(
            config,
            replicas=self.replicas if self.workers > 1 else None,
            prefill_workers=self.prefill_workers or None,
            separate_workers=None,
            routing=self.routing or config.routing,
        )


class MeasuredLevel(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    load: Load
    lengths: Lengths
    timings: Timings
    requests: Annotated[int, Meta(ge=1)] | None = None
    index: int = 0  # among the levels of its source
    layout: Layout = Layout()
    load_share: Annotated[float, Meta(gt=0, le=1)] = 1  # that those workers had, where an odd one is left out
    opens_at_once: bool = False  # its users all began at one moment, which its figures include, as with other tools
    # The rest needs token times.
    steps: tuple[StepGroup, ...] = ()
    shows_steps: bool | None = None
    largest_batch: Annotated[int, Meta(ge=0)] | None = None
    waits_for: str | None = None  # as in the verdict, A_CEILING or PREFILL_POOL
    chunk_tokens: TokenCount | None = None  # where the steps showed a budget of tokens
    step_noise: Annotated[float, Meta(ge=0, le=1)] | None = None

    @property
    def streams(self) -> float:
        """The mean batch of a replica, by Little's law."""
        return self.timings.requests_s * (self.lengths.answer - 1) * self.timings.gap_ms / 1000

    @property
    def has_waves(self) -> bool:
        return self.opens_at_once and self.lengths.keep_waves


class Identity(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    model: str | None = None
    url: str | None = None
    server: str | None = None
    api: str | None = None
    context_tokens: TokenCount | None = None

    @property
    def host(self) -> str | None:
        """Without the port, since a server that is started again often gets another."""
        try:
            host = urlsplit(self.url or "").hostname
        except ValueError:
            return None
        return "127.0.0.1" if host in ("localhost", "::1", "0.0.0.0") else host


class Observations(Struct, frozen=True):
    sources: tuple[str, ...]  # their names
    identity: Identity
    config: SchedulerConfig  # what the server said of itself, or showed
    levels: tuple[MeasuredLevel, ...]
    lone_requests: tuple[LoneRequest, ...]
    workload: Profile  # the default for a prediction
    lengths: Lengths | None  # what was really sent, where that profile cannot send it again
    warnings: tuple[RunWarning, ...] = ()  # of the sources, each with its source's name
    left_out: tuple[str, ...] = ()  # the names of replicas that were slow or overloaded
    reasoning_shares: tuple[float, ...] = ()  # of some answers, the part that was reasoning. Empty if none had any.

    def queued(self, level: MeasuredLevel) -> bool:
        if level.waits_for in (*CEILINGS, "cap"):
            return True
        unqueued_ms = min(
            (other.timings.ttft_ms or np.inf) * max(1, level.lengths.prompt / other.lengths.prompt)
            for other in self.levels
        )
        return (level.timings.ttft_ms or 0) > _QUEUED_TIMES * (unqueued_ms + 2 * level.timings.gap_ms)

    @property
    def routing_is_unknown(self) -> bool:
        """With one worker in each pool, a router has no choice."""
        config = self.config
        return config.routing is None and max(config.replicas or 1, config.prefill_pool) > 1

    @property
    def hides_steps(self) -> bool:
        """There are token times of several streams at once, and they never move together."""
        seen = [level.shows_steps for level in self.levels if level.streams >= _SEVERAL_STREAMS]
        return False in seen and True not in seen
