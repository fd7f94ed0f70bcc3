"""What a run may cost on a paid API."""

import itertools
import math
from dataclasses import dataclass
from statistics import fmean

from msgspec.structs import replace

from phasescope.display import number
from phasescope.errors import InputError
from phasescope.events import IdleTimings, RunInfo
from phasescope.pacing.drive import settling_s_of
from phasescope.profile.model import Profile, Setting, Stage
from phasescope.session.spec import RunSpec, Search
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration

_SEARCH_LEVELS = 8  # about how many a search spends near its highest load
_SAMPLED_REQUESTS = 200
# Assumed where the preflight timed nothing. A fast server takes more requests, so the estimate errs high.
_FAST_SERVER = IdleTimings(floor_ms=200, floor_tokens=0, token_ms=5)


@dataclass(frozen=True)
class Allowance:
    """The most that a run may send, whatever the user does with the dial."""

    duration_s: float | None
    requests: int | None


@dataclass(frozen=True)
class _MeanRequest:
    input_tokens: float
    output_tokens: float
    think_time_s: float
    trace_rate: float  # requests a second at a speed of 1; 0 without a trace


def allowance_of(spec: RunSpec, vendor: str | None) -> Allowance | None:
    """None unless the server is a vendor's paid API, for which a run with no bound is refused."""
    if vendor is None:
        return None
    if spec.search and not spec.search.highest_load:
        raise InputError(f"This is {vendor}'s paid API, so the search needs a highest load. Give --max.")
    stages = spec.profile.stages
    if not all(stage.bounded for stage in stages):
        raise InputError(f"This is {vendor}'s paid API, so the run needs a bound. Give --duration or --requests.")
    duration_s = sum(stage.duration_s or 0 for stage in stages) * spec.profile.repeat
    if duration_s:
        duration_s += spec.profile.warmup_s
    requests = sum(stage.requests or 0 for stage in stages) * spec.profile.repeat
    return Allowance(duration_s or None, requests or None)


def spending_notice(info: RunInfo, vendor: str, search: Search | None = None) -> str:
    idle = _FAST_SERVER
    if info.idle and info.idle.token_ms:
        idle = info.idle
    requests = input_tokens = output_tokens = 0.0
    for stage in _expected_stages(info.profile, search):
        mean = _mean_request(info.profile, stage.setting)
        count = _expected_requests(stage, mean, idle)
        requests += count
        input_tokens += count * mean.input_tokens
        output_tokens += count * mean.output_tokens
    return (
        f"This is {vendor}'s paid API. The run may use about {input_tokens:,.0f} input and {output_tokens:,.0f} output "
        f"tokens in {number(requests)} requests, and more if you raise the load. Ctrl-C stops it."
    )


def _expected_stages(profile: Profile, search: Search | None) -> list[Stage]:
    first = profile.stages[0]
    stages = list(profile.stages)
    if search and search.highest_load:
        stages = [replace(first, setting=first.setting.at_load(search.highest_load))] * _SEARCH_LEVELS
    stages *= profile.repeat
    if profile.trace_user:
        stages += [Stage(stage.setting, settling_s_of(profile, None)) for stage in stages if not stage.setting.speed]
    if profile.warmup_s:
        stages.append(Stage(first.setting, profile.warmup_s))
    return [stage for stage in stages if not stage.setting.paused]


def _expected_requests(stage: Stage, mean: _MeanRequest, idle: IdleTimings) -> float:
    if stage.duration_s is None:
        return stage.requests or math.inf
    setting = stage.setting
    users = setting.concurrency or 1
    if setting.rate:
        rate = setting.rate
    elif setting.speed:
        rate = setting.speed * mean.trace_rate
    else:
        request_ms = idle.floor_ms + mean.output_tokens * (idle.token_ms or 0)
        rate = users / (request_ms / 1000 + mean.think_time_s)
    return min(rate * stage.duration_s + users, stage.requests or math.inf)


def _mean_request(profile: Profile, setting: Setting) -> _MeanRequest:
    """From a sample of the real workload."""
    workload = Workload(profile, Calibration(), 0)
    prompts = workload.sample(setting, _SAMPLED_REQUESTS)
    rows = list(itertools.islice(workload.trace_rows(), _SAMPLED_REQUESTS))
    return _MeanRequest(
        input_tokens=fmean(prompt.input_tokens for prompt in prompts),
        output_tokens=fmean(prompt.output_tokens for prompt in prompts),
        think_time_s=fmean(prompt.think_time_s for prompt in prompts),
        trace_rate=len(rows) / max([1, *(row.at_s for row in rows)]),
    )
