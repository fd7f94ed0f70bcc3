"""How long a step takes. Reports, predictions, saved models and the simulator all use this one formula.

Its methods take numbers, or arrays of them. A new term is a field here, its place in a method, and a prior in fit.py.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

if TYPE_CHECKING:
    from phasescope.steps.detection import Floats

Amount = TypeVar("Amount", float, "Floats")
# Bounded, since a saved model may have been edited.
Milliseconds = Annotated[float, Meta(ge=0, le=1e6)]
MOST_OVERLAP = 8
TRANSFER_SHARE = 0.1  # of a prompt's arithmetic: what sending its KV cache takes, where the speed is unknown


class StepCost(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    step_ms: Annotated[float, Meta(ge=1e-3, le=1e6)]  # reading the weights, once a step whatever the batch
    stream_ms: Milliseconds = 0  # for each stream in the batch
    # More streams touch more experts, until all are in use. Dense models bend a little too, as their kernels fill.
    experts_ms: Milliseconds = 0  # what that adds to the largest batches
    experts_streams: Annotated[float, Meta(ge=1, le=1e6)] = 32  # the batch that takes half of it
    context_token_ms: Milliseconds = 0  # reading one token of KV cache
    prompt_step_ms: Milliseconds = 0  # once, if the step holds any prompt
    prompt_token_ms: Milliseconds = 0
    attention_ms: Milliseconds = 0  # times the square of the prompt's length
    attention_tokens: Annotated[int, Meta(ge=1)] = 2**31  # past this depth, a token costs no more than the one before
    # How well a prompt hides behind the reading of the weights. At 1, their times add up.
    overlap: Annotated[float, Meta(ge=1, le=MOST_OVERLAP)] = 1
    noise: Annotated[float, Meta(ge=0, le=1)] = 0  # the standard deviation of the logarithm of a step's time

    # Before the scheduler sees a request.
    overhead_ms: Milliseconds = 0  # the network and the front end
    tokenize_ms: Milliseconds = 0  # for each prompt token
    admission_steps: Annotated[float, Meta(ge=0, le=1000)] = 0  # a busy server plans ahead, or collects prompts

    @property
    def weights_s(self) -> float:
        return self.step_ms / 1000

    def decode_s(self, streams: Amount, context_tokens: Amount) -> Amount:
        """A step that gives each stream one token."""
        streams_ms = streams * (self.stream_ms + self.experts_ms / (streams + self.experts_streams))
        return (self.step_ms + streams_ms + context_tokens * self.context_token_ms) / 1000

    def prefill_s(self, spans: Iterable[tuple[int, int]]) -> float:
        """A step that computes these (start, end) spans of prompts and nothing else."""
        return self.prompt_step_s(sum(self.compute_s(end) - self.compute_s(start) for start, end in spans))

    def prompt_step_s(self, compute_s: Amount) -> Amount:
        """A roofline with a rounded corner: short prompts hide behind the reading of the weights."""
        corner_s: Amount = (self.weights_s**self.overlap + compute_s**self.overlap) ** (1 / self.overlap)
        return self.prompt_step_ms / 1000 + corner_s

    def compute_s(self, tokens: Amount) -> Amount:
        """The arithmetic for the first `tokens` of a prompt."""
        far = (tokens - self.attention_tokens) * (tokens > self.attention_tokens)
        return (tokens * self.prompt_token_ms + (tokens**2 - far**2) * self.attention_ms) / 1000

    def front_end_s(self, prompt_tokens: Amount) -> Amount:
        return (self.overhead_ms + prompt_tokens * self.tokenize_ms) / 1000

    def transfer_s(self, prompt_tokens: Amount, tok_s: float | None) -> Amount:
        """From a prefill worker to a decode worker."""
        return prompt_tokens * (1 / tok_s if tok_s else TRANSFER_SHARE * self.prompt_token_ms / 1000)

    def slowed(self, factor: float) -> "StepCost":
        return replace(self, **{name: factor * ms for name, ms in asdict(self).items() if name.endswith("_ms")})
