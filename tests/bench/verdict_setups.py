"""Seeded set-ups of server, workload and path. A family only makes a cause likely: the accounts say what it was."""

import math
import random
from dataclasses import dataclass, replace

from msgspec.structs import replace as changed

from phasescope.profile.model import LogNormal, RequestClass, Uniform
from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.steps.cost import StepCost
from phasescope.workload.lengths import quantile, typical
from tests.simulator.loads import config

LONGEST_PROMPT = 12_000


@dataclass(frozen=True)
class Setup:
    seed: int
    family: str
    hardware: StepCost
    switches: SchedulerConfig
    classes: tuple[RequestClass, ...]
    users: int
    open_load: float | None  # an open loop's rate, as a share of what that many users would send
    prefix_cache: bool
    # What the server tells.
    metrics: bool
    tells_cached: bool
    tells_slots: bool
    # The path, and the faults that the scheduler knows nothing of.
    jitter_s: float
    buffered_events: int = 1
    hiccup_share: float = 0  # of tokens
    hiccup_catches_up: bool = False
    paused_share: float = 0  # of the time, for the whole server
    fault_s: float = 0  # a typical hiccup or pause
    client_late_share: float = 0

    @property
    def request_s(self):
        """Roughly how long a request takes, queue included."""
        hardware, batch = self.hardware, min(self.users, self.switches.batch_limit)
        total_s = 0
        for kind in self.classes:
            prompt = typical(kind.input_tokens)
            prefill_s = hardware.prefill_s([(kind.prefix_tokens * self.prefix_cache, prompt)])
            decode_s = typical(kind.output_tokens) * hardware.decode_s(batch, batch * prompt)
            total_s += kind.weight * (decode_s + batch * prefill_s)
        return hardware.overhead_ms / 1000 + total_s / sum(kind.weight for kind in self.classes) * self.users / batch


def _spread(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _whole(rng, low, high):
    return round(_spread(rng, low, high))


def _kind(rng, low, high, name="main", weight=1, answers=(30, 160)):
    prompt, answer = _whole(rng, low, high), _whole(rng, *answers)
    prompts = [prompt, Uniform(prompt // 2, prompt * 3 // 2), LogNormal(prompt, min(3 * prompt, LONGEST_PROMPT))]
    return RequestClass(name, weight, rng.choice(prompts), Uniform(answer // 2, answer * 3 // 2))


def _server(rng):
    """From a small model on a fast GPU to twice as slow as the calibrated one."""
    base, decode = LLAMA_70B, _spread(rng, 0.25, 2)
    prefill = decode * _spread(rng, 0.7, 6)
    cost = changed(
        base,
        step_ms=base.step_ms * decode,
        stream_ms=base.stream_ms * decode * _spread(rng, 0.5, 3),
        context_token_ms=base.context_token_ms * decode,
        prompt_step_ms=base.prompt_step_ms * decode * _spread(rng, 0.1, 1),
        prompt_token_ms=base.prompt_token_ms * prefill,
        attention_ms=base.attention_ms * prefill * _spread(rng, 0.1, 1),
    )
    settings = config(chunk_tokens=rng.choice([256, 512, 2048]), batch_limit=128, cache_tokens=2_000_000)
    cost = changed(cost, overhead_ms=_spread(rng, 1, 40), noise=rng.uniform(0.01, 0.1))
    return cost, changed(settings, chunked_prefill=rng.random() < 0.5, separate_workers=rng.random() < 0.15)


def _light(rng, setup):
    return replace(setup, users=_whole(rng, 1, 8))


def _gateway(rng, setup):
    return replace(setup, hardware=changed(setup.hardware, overhead_ms=_spread(rng, 150, 1000)))


def _long_prompts(rng, setup):
    return replace(setup, users=_whole(rng, 1, 5), classes=(_kind(rng, 1500, 7000),))


def _few_slots(rng, setup):
    limit = _whole(rng, 2, 16)
    users = round(limit * rng.uniform(1.2, 3)) + 1
    return replace(setup, users=users, switches=changed(setup.switches, batch_limit=limit))


def _busy_prefill(rng, setup):
    return replace(setup, users=_whole(rng, 8, 40), classes=(_kind(rng, 1000, 6000, answers=(20, 80)),))


def _mixed(rng, setup):
    long = _kind(rng, 3000, 8000, "long", rng.uniform(0.05, 0.3))
    return replace(setup, users=_whole(rng, 4, 32), classes=(*setup.classes, long))


def _shared_prefix(rng, setup):
    prefix, own = _whole(rng, 800, 5000), _whole(rng, 60, 2500)
    kind = changed(setup.classes[0], input_tokens=Uniform(prefix + own // 2, prefix + own), prefix_tokens=prefix)
    return replace(setup, users=_whole(rng, 1, 16), classes=(kind,), prefix_cache=rng.random() < 0.7)


def _small_cache(rng, setup):
    kind, users = _kind(rng, 60, 400, answers=(120, 260)), _whole(rng, 8, 24)
    held = typical(kind.input_tokens) + typical(kind.output_tokens) / 2
    largest = quantile(kind.input_tokens, 0.9999) + quantile(kind.output_tokens, 1) + 32
    switches = changed(setup.switches, cache_tokens=max(largest, round(users * held * rng.uniform(0.4, 0.95))))
    return replace(setup, users=users, classes=(kind,), switches=switches)


def _buffering(rng, setup):
    return replace(setup, buffered_events=_whole(rng, 3, 40))


def _late_client(rng, setup):
    return replace(setup, client_late_share=rng.uniform(0.3, 0.8))


def _hiccups(rng, setup):
    setup = rng.choice([_light, _gateway, _long_prompts, _few_slots, _mixed])(rng, setup)
    fault_s = _spread(rng, 0.15, 1)
    share = min(0.1, _spread(rng, 0.1, 1) * setup.hardware.weights_s / fault_s)
    return replace(setup, hiccup_share=share, fault_s=fault_s, hiccup_catches_up=rng.random() < 0.5)


def _pauses(rng, setup):
    setup = rng.choice([_light, _gateway, _long_prompts, _few_slots, _mixed])(rng, setup)
    return replace(setup, paused_share=rng.uniform(0.08, 0.4), fault_s=_spread(rng, 0.15, 1.5))


def _anything(rng, setup):
    switches = changed(setup.switches, batch_limit=_whole(rng, 4, 128), cache_tokens=_whole(rng, 16_000, 400_000))
    return replace(setup, users=_whole(rng, 1, 64), classes=(_kind(rng, 50, 6000),), switches=switches)


FAMILIES = (
    _light,
    _gateway,
    _long_prompts,
    _few_slots,
    _busy_prefill,
    _mixed,
    _shared_prefix,
    _small_cache,
    _buffering,
    _late_client,
    _hiccups,
    _pauses,
    _anything,
)


def setup_for(seed):
    """Even and odd seeds get the same share of each family."""
    rng, family = random.Random(seed), FAMILIES[seed // 2 % len(FAMILIES)]
    hardware, switches = _server(rng)
    setup = Setup(
        seed=seed,
        family=family.__name__.strip("_"),
        hardware=hardware,
        switches=switches,
        classes=(_kind(rng, 50, 500),),
        users=_whole(rng, 2, 32),
        open_load=rng.uniform(0.6, 1.1) if rng.random() < 0.4 else None,
        prefix_cache=True,
        metrics=rng.random() < 0.5,
        tells_cached=rng.random() < 0.5,
        tells_slots=rng.random() < 0.3,
        jitter_s=_spread(rng, 0.0001, 0.004),
        client_late_share=rng.uniform(0, 0.05) if rng.random() < 0.2 else 0,
    )
    return family(rng, setup)
