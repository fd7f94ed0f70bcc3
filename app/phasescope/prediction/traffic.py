"""What the virtual users send: a profile's own workload, or requests with the lengths that were measured."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from phasescope.events import NO_USER
from phasescope.prediction.observed import Lengths
from phasescope.profile.model import Profile, Setting
from phasescope.simulator.cache import prefix_keys, text_keys
from phasescope.simulator.request import Request
from phasescope.workload.prompt import Answered, Prompt
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration

_CHARS_PER_TOKEN = 4  # as the workload estimates for text that no tokenizer has seen
_ANSWER_WORD = "word"


@dataclass(eq=False, slots=True, kw_only=True)
class Trip(Request):
    """A request of a virtual run, with what the client knows of it."""

    prompt: Prompt
    user: int = NO_USER


class Traffic(Protocol):
    def prompt(self, after: Prompt | None = None) -> Prompt:
        """The next turn of that prompt's conversation if it has one, and else a new request."""

    def block_keys(self, prompt: Prompt) -> Sequence[int]:
        """For the prefix cache."""


class MeasuredTraffic:
    """Goes through the strata again and again, each time in another order."""

    def __init__(self, lengths: Lengths, seed: int = 0) -> None:
        rng = random.Random(seed)
        self._lengths = lengths
        self._prompts = _shuffled_rounds(lengths.prompts, rng)
        self._answers = _shuffled_rounds(lengths.answers, rng)
        self._cached_share = lengths.cached_share

    def prompt(self, after: Prompt | None = None) -> Prompt:
        tokens = next(self._prompts)
        shared_tokens = int(tokens * self._cached_share)
        think_time_s = self._lengths.think_time_s
        return Prompt(0, [], tokens, next(self._answers), shared_tokens=shared_tokens, think_time_s=think_time_s)

    def block_keys(self, prompt: Prompt) -> Sequence[int]:
        return prefix_keys(0, prompt.shared_tokens)


@dataclass(frozen=True)
class Demand:
    """A workload to predict for. Measured lengths take the place of those of the profile's classes."""

    profile: Profile
    context_tokens: int | None = None
    prompts: tuple[int, ...] | None = None
    answers: tuple[int, ...] | None = None
    cached_share: float = 0  # of each of those prompts


class ProfileTraffic:
    """The very requests that `run` would send to a server whose tokens are words."""

    def __init__(self, demand: Demand, setting: Setting) -> None:
        profile = demand.profile
        rng = random.Random(profile.seed or 0)
        self._profile = profile
        self._setting = setting
        self._cached_share = demand.cached_share
        self._workload = Workload(profile, Calibration(context_tokens=demand.context_tokens), nonce=0)
        self._prompts = _shuffled_rounds(demand.prompts, rng) if demand.prompts else None
        self._answers = _shuffled_rounds(demand.answers, rng) if demand.answers else None
        self._shares = [bool(profile.trace or kind.prefix_tokens or kind.turns != 1) for kind in profile.classes]

    def prompt(self, after: Prompt | None = None) -> Prompt:
        prompt = after and self._workload.following(_answered(after), self._setting)
        prompt = prompt or self._workload.first(self._setting)
        if self._prompts:
            prompt.input_tokens = max(1, round(next(self._prompts) * self._setting.input_scale))
            prompt.shared_tokens = int(prompt.input_tokens * self._cached_share)
        if self._answers:
            prompt.output_tokens = max(1, round(next(self._answers) * self._setting.output_scale))
        return prompt

    def trace(self) -> Iterator[tuple[float, Prompt]]:
        """Each row at its own time, even if the turn before it would still be streaming."""
        rows = self._workload.trace_rows()
        parents: dict[int | None, Answered] = {}
        for row in rows:
            prompt = self._workload.for_row(row, self._setting, parents.pop(row.parent, None))
            if prompt.continues:
                parents[row.number] = _answered(prompt)
            yield row.at_s / (self._setting.speed or 1), prompt

    def block_keys(self, prompt: Prompt) -> Sequence[int]:
        if self._prompts:
            return prefix_keys(0, prompt.shared_tokens)
        if not self._shares[prompt.class_index]:
            return ()
        text = " ".join(str(message.get("content")) for message in prompt.messages)
        if prompt.synthetic:
            tokens = text.split()
        else:
            tokens = [text[at : at + _CHARS_PER_TOKEN] for at in range(0, len(text), _CHARS_PER_TOKEN)]
        if prompt.continues:
            tokens += [_ANSWER_WORD] * prompt.output_tokens
        return text_keys(tokens)


def _answered(prompt: Prompt) -> Answered:
    text = " ".join([_ANSWER_WORD] * prompt.output_tokens)
    return Answered(prompt, text, used_tokens=prompt.input_tokens + prompt.output_tokens)


def _shuffled_rounds(values: Sequence[int], rng: random.Random) -> Iterator[int]:
    while True:
        yield from rng.sample(values, len(values))
