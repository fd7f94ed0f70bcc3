"""How long one step of the model takes."""

from collections.abc import Iterable

from msgspec import Struct

LIVE_NOISE = 0.02  # for the served simulator, since no real server keeps perfect time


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

    chunk_tokens: int = 512  # prompt tokens in a step with chunked prefill
    prefill_batch_tokens: int = 8192  # and without it, though one prompt is never split
    overhead_s: float = 0  # the network and the front end, paid once before the queue
    noise: float = 0  # the standard deviation of the logarithm of a step's time

    def decode_s(self, streams: int, context_tokens: int) -> float:
        """A step that gives each stream one token."""
        return self.weights_s + streams * self.sequence_s + context_tokens * self.context_token_s

    def prefill_s(self, spans: Iterable[tuple[int, int]]) -> float:
        """A step that computes these (start, end) spans of prompts and nothing else."""
        compute_s = sum(self._compute_s(end) - self._compute_s(start) for start, end in spans)
        # A roofline with a rounded corner: short prompts hide behind the reading of the weights.
        return self.prefill_launch_s + float((self.weights_s**4 + compute_s**4) ** 0.25)

    def _compute_s(self, tokens: int) -> float:
        near = min(tokens, self.fitted_tokens)
        far = tokens - near
        attention_s = near * (near + 2 * far) * self.attention_s + far**2 * self.far_attention_s
        return tokens * self.prompt_token_s + attention_s
