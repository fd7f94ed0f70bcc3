"""What the virtual users send: a profile's own workload, or requests with the lengths that were measured."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from phasescope.profile.model import Profile, Setting
from phasescope.simulator.cache import prefix_keys, text_keys
from phasescope.workload.messages import CHARS_PER_TOKEN
from phasescope.workload.prompt import Answered, Prompt
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration

_ANSWER_WORD = "word"


@dataclass(frozen=True)
class Demand:
    """A workload to predict for. Measured lengths take the place of those of the profile's classes."""

    profile: Profile
    context_tokens: int | None = None
    prompts: tuple[int, ...] | None = None
    answers: tuple[int, ...] | None = None
    cached_share: float = 0  # of each of those prompts


class VirtualWorkload(Workload):
    """The very requests that `run` would send to a server whose tokens are words."""

    def __init__(self, demand: Demand) -> None:
        profile = demand.profile
        super().__init__(profile, Calibration(context_tokens=demand.context_tokens), nonce=0)
        rng = random.Random(profile.seed or 0)
        self._cached_share = demand.cached_share
        self._prompts = _shuffled_rounds(demand.prompts, rng) if demand.prompts else None
        self._answers = _shuffled_rounds(demand.answers, rng) if demand.answers else None
        self._shares = [bool(profile.trace or kind.prefix_tokens or kind.turns != 1) for kind in profile.classes]

    def first(self, setting: Setting, number: int | None = None) -> Prompt:
        return self._as_measured(super().first(setting, number), setting)

    def following(self, answered: Answered, setting: Setting) -> Prompt | None:
        prompt = super().following(answered, setting)
        return prompt and self._as_measured(prompt, setting)

    def block_keys(self, prompt: Prompt) -> Sequence[int]:
        """For the prefix cache."""
        if self._prompts:
            return prefix_keys(0, prompt.shared_tokens)
        if not self._shares[prompt.class_index]:
            return ()
        text = " ".join(str(message.get("content")) for message in prompt.messages)
        if prompt.synthetic:
            tokens = text.split()
        else:
            tokens = [text[at : at + CHARS_PER_TOKEN] for at in range(0, len(text), CHARS_PER_TOKEN)]
        if prompt.continues:
            tokens += [_ANSWER_WORD] * prompt.output_tokens
        return text_keys(tokens)

    def _as_measured(self, prompt: Prompt, setting: Setting) -> Prompt:
        if self._prompts:
            prompt.input_tokens = max(1, round(next(self._prompts) * setting.input_scale))
            prompt.shared_tokens = int(prompt.input_tokens * self._cached_share)
        if self._answers:
            prompt.output_tokens = max(1, round(next(self._answers) * setting.output_scale))
        return prompt


def answer_to(prompt: Prompt) -> Answered:
    text = " ".join([_ANSWER_WORD] * prompt.output_tokens * prompt.continues)
    return Answered(prompt, text, used_tokens=prompt.input_tokens + prompt.output_tokens)


def _shuffled_rounds(values: Sequence[int], rng: random.Random) -> Iterator[int]:
    while True:
        yield from rng.sample(values, len(values))
