"""How long one step of the model takes. The formulas take numbers, or arrays of them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from phasescope.steps.cost import StepCost

if TYPE_CHECKING:
    from phasescope.steps.detection import Floats

Amount = TypeVar("Amount", float, "Floats")


class Hardware(Struct, frozen=True):
    """The defaults are fitted to published timings of Llama-2-70B on eight H100s; see docs/simulator.md."""

    weights_s: float = 29.6e-3  # reading the weights, once a step whatever the batch
    sequence_s: float = 0.285e-3  # each stream in the batch
    context_token_s: float = 0.04e-6  # reading one token of KV cache
    prefill_launch_s: float = 25e-3  # any step that holds prompt tokens
    prompt_token_s: float = 39.2e-6
    attention_s: float = 7.47e-9  # times the square of the prompt's length
    # The fitted curve bends far more than the arithmetic of attention explains, so past the longest
    # published prompt only the bend that does follow from the arithmetic goes on.
    fitted_tokens: int = 8192
    far_attention_s: float = 0.37e-9
    overlap: float = 4  # how well a prompt hides behind the reading of the weights: at 1, their times add up

    chunk_tokens: int = 512  # prompt tokens in a step with chunked prefill
    streams_share_chunk: bool = False  # each stream takes one token of that budget, as in vLLM
    prefill_batch_tokens: int = 8192  # the budget without chunked prefill, though one prompt is never split
    caches_prefixes: bool = True
    noise: float = 0  # the standard deviation of the logarithm of a step's time

    # Before the scheduler sees a request.
    overhead_s: float = 0  # the network and the front end
    tokenize_s: float = 0  # for each prompt token
    admission_steps: float = 0  # decode steps of a busy server, which plans ahead or collects prompts

    def decode_s(self, streams: Amount, context_tokens: Amount) -> Amount:
        """A step that gives each stream one token."""
        return self.weights_s + streams * self.sequence_s + context_tokens * self.context_token_s

    def prefill_s(self, spans: Iterable[tuple[int, int]]) -> float:
        """A step that computes these (start, end) spans of prompts and nothing else."""
        return self.prompt_step_s(sum(self.compute_s(end) - self.compute_s(start) for start, end in spans))

    def prompt_step_s(self, compute_s: Amount) -> Amount:
        """A roofline with a rounded corner: short prompts hide behind the reading of the weights."""
        corner: Amount = (self.weights_s**self.overlap + compute_s**self.overlap) ** (1 / self.overlap)
        return self.prefill_launch_s + corner

    def compute_s(self, tokens: Amount) -> Amount:
        """The arithmetic for the first `tokens` of a prompt."""
        far = (tokens - self.fitted_tokens) * (tokens > self.fitted_tokens)
        near = tokens - far
        attention_s = near * (near + 2 * far) * self.attention_s + far * far * self.far_attention_s
        return tokens * self.prompt_token_s + attention_s

    def front_end_s(self, prompt_tokens: Amount) -> Amount:
        return self.overhead_s + prompt_tokens * self.tokenize_s


SERVED_HARDWARE = Hardware(noise=0.02)  # no real server keeps perfect time

# Fitted to published timings on eight H100s; see docs/simulator.md.
LLAMA_70B = StepCost(
    step_ms=29.6,
    stream_ms=0.285,
    context_token_ms=4e-5,
    prompt_step_ms=25,
    prompt_token_ms=0.0392,
    attention_ms=7.47e-6,
    attention_tokens=8192,  # the longest published prompt. The curve bends far more up to it than attention explains.
    overlap=4,
)
SERVED_COST = replace(LLAMA_70B, noise=0.02)  # no real server keeps perfect time
