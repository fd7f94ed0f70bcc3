"""The form in which each engine's file states what is known of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from phasescope.servers.config import Change, SchedulerConfig

_MAX_DIGITS = 15  # a petabyte; the recording's integers are not much larger

# The figures that a metrics page can give. Each is a field of ServerReading.
GAUGES = ("running", "waiting", "kv_usage", "acceptance_length", "acceptance_rate")
COUNTERS = (
    "preemptions",
    "cache_hits",
    "cache_queries",
    "queue_s",
    "prefill_s",
    "drafts",
    "draft_tokens",
    "accepted_tokens",
)

JsonObject = Mapping[str, Any]
LabelsByMetric = Mapping[str, Sequence[Mapping[str, str]]]  # those of each sample


@dataclass(frozen=True)
class Series:
    """The samples under these names, added up. If one of the names is missing, so is the figure."""

    names: tuple[str, ...]
    labels: Mapping[str, str]  # only samples with these; as in Prometheus, a missing label equals ""
    only_beside: str | None  # a name that must be on the page too


def series(*names: str, only_beside: str | None = None, **labels: str) -> Series:
    return Series(names, labels, only_beside)


@dataclass(frozen=True)
class MetricNames:
    prefix: str
    # By field of ServerReading. A page may carry several spellings of one figure, so only the first found is read.
    figures: Mapping[str, list[Series]]
    rank_labels: tuple[str, ...] = ()  # samples that differ only in these labels describe the same requests
    late_counters: frozenset[str] = frozenset()  # figures that are not written while they are 0
    length_histograms: Mapping[str, str] = field(default_factory=dict)  # of its "prompts" and of its "answers"
    paths: tuple[str, ...] = ("/metrics",)  # {model} stands for the model's name
    config_metrics: tuple[str, ...] = ()  # the whole names of those that `read_config` needs
    read_config: Callable[[LabelsByMetric], SchedulerConfig] = lambda _: SchedulerConfig()


@dataclass(frozen=True)
class Settings:
    """What an engine's own page says."""

    config: SchedulerConfig = field(default_factory=SchedulerConfig)
    context_tokens: int | None = None
    max_input_tokens: int | None = None  # a limit on the prompt alone


@dataclass(frozen=True)
class SettingsPage:
    paths: tuple[str, ...]  # the first that answers is read; {model} stands for the model's name
    read: Callable[[JsonObject, str], Settings | None]  # with the model's name. None if the page is not this engine's.
    identifies: bool = False  # nothing else tells this engine, so every unknown server is asked for the page


@dataclass(frozen=True)
class Flag:
    name: str
    short: str | None = None
    turns_off: bool = False  # the setting is on unless the flag is given
    # The values that work, for one replica, given the present settings.
    least: Callable[[SchedulerConfig], float] = lambda _: 0
    most: Callable[[SchedulerConfig], float] = lambda _: math.inf
    is_divided: bool = False  # among the attention ranks
    caveat: str | None = None  # what its value must respect, where the server does not report that
    tradeoff: str | None = None  # of raising it, in place of the usual one
    needs_deployment: bool = False  # it is only one part of the change

    def nearest(self, value: float, config: SchedulerConfig) -> float:
        """That works. It may be no change from the present value, or lie on the other side of it."""
        return min(max(value, self.least(config)), self.most(config))

    def typed(self, value: float, config: SchedulerConfig) -> float:
        """What to give the flag, for this value in each replica."""
        if self.is_divided:
            return value * (config.attention_ranks or 1)
        return value


# From the values that are to be set and the command's present ones, both by flag, and the context of one request.
WithCompanions = Callable[[Mapping[str, Any], Mapping[str, str | None], int | None], Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Engine:
    """The defaults are those of a server of which nothing is known."""

    name: str = ""  # in recordings and JSON
    title: str = ""
    is_simulated: bool = False

    # How it is recognised, besides by its pages.
    owner: str | None = None  # `owned_by` in its list of models
    server_header: str | None = None

    # Its pages.
    metrics: MetricNames | None = None
    settings_page: SettingsPage | None = None

    # What it does with a request.
    serves_any_name: bool = False  # it has one model, whatever a request calls it
    obeys_ignore_eos: bool | None = None  # None if only a trial can tell
    takes_cache_salt: bool = False
    running_usage: bool = True  # it may be asked for usage in every chunk
    timings_per_token: bool = False  # or for its timings
    special_tokens: bool = False  # it may be asked to stream them
    counts_cached: bool = True  # its count of prompt tokens includes those that were cached

    # Its command line.
    flags: Mapping[str, Flag] = field(default_factory=dict)  # by field of SchedulerConfig
    compute_flag: str | None = None  # gives the model more GPUs or cores
    speculation_flag: str | None = None  # turns speculative decoding on
    cache_report_flag: str | None = None  # makes it report cached tokens
    key_variable: str | None = None  # sets the key that it asks for
    with_companions: WithCompanions = lambda values, *_: values  # adds the flags that must change along
    tunes_itself: bool = False  # `tune` may choose its flags

    # How it schedules. These hold wherever neither the server nor its steps say otherwise.
    defaults: SchedulerConfig = field(default_factory=SchedulerConfig)
    default_limits: tuple[SchedulerConfig, ...] = ()  # of batch and chunk, by the GPU, the smallest first

    def assumed(self, config: SchedulerConfig, streams: float = 0, step_tokens: float = 0) -> SchedulerConfig:
        """With defaults for what is unknown: the smallest that allow the batch and chunk that one replica showed."""
        if self.is_simulated:  # its limits are in each level's setting
            return config
        seen = {"batch_limit": streams, "chunk_tokens": config.chunk_tokens or step_tokens}
        allowing = [
            {name: limit for name, limit in limits.known().items() if limit >= seen[name]}
            for limits in self.default_limits
        ]
        limits = SchedulerConfig(**max(allowing, key=len, default={}))
        return self.defaults.overlaid(limits).overlaid(config)

    def accepts(self, config: SchedulerConfig, *changes: Change) -> bool:
        """Whether it has flags for these changes to `config`, and works with all of them at once."""
        for change in changes:
            flag = self.flags.get(change.setting)
            beside = config.changed(*(other for other in changes if other is not change))
            if flag is None or flag.nearest(change.value, beside) != change.value:
                return False
        return True


# A server may fill its pages with anything, and a value that makes no sense is left out.


def size(value: object) -> int | None:
    text = str(value)
    if text.isdecimal() and len(text) <= _MAX_DIGITS:
        return int(text) or None
    return None


def amount(value: object, most: float = 10**_MAX_DIGITS) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 10**-_MAX_DIGITS < number <= most else None


def share(value: object) -> float | None:
    return amount(value, most=1)


def switch(value: object) -> bool | None:
    return {"True": True, "False": False}.get(str(value))
