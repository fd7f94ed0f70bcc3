"""A request as the scheduler sees it: token counts, and an account of where its time went."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(slots=True)
class Accounts:
    """Seconds by cause. For a finished request they add up to its TTFT and to the rest of its time, exactly."""

    # Before the first token.
    overhead_s: float = 0
    slot_wait_s: float = 0  # the batch was full
    cache_wait_s: float = 0  # the KV cache was full
    prefill_wait_s: float = 0  # behind other prompts, or in a step with them
    decode_wait_s: float = 0  # behind a decode step under way, or in a step with streams
    prefill_s: float = 0  # what its own steps would take on the idle server

    # After it.
    decode_s: float = 0  # what its steps would take with no prompt in them
    stalled_s: float = 0  # what other requests' prompts added to those steps
    preempted_s: float = 0  # put out of the cache, until computed again
    handover_s: float = 0  # between the prefill worker and the decode worker's next step


@dataclass(slots=True, eq=False)
class Request:
    sent_s: float
    prompt_tokens: int
    output_tokens: int
    # A key for each leading block that another request may share. A key stands for all text up to its block's end.
    block_keys: Sequence[int] = ()

    # The scheduler fills in the rest.
    token_times_s: list[float] = field(default_factory=list)
    accounts: Accounts = field(default_factory=Accounts)
    admitted_s: float | None = None
    cached_tokens: int = 0
    preemptions: int = 0
    error: str | None = None

    @property
    def tokens(self) -> int:
        """Its context so far."""
        return self.prompt_tokens + len(self.token_times_s)

    @property
    def finished(self) -> bool:
        return len(self.token_times_s) == self.output_tokens

    @property
    def ttft_s(self) -> float:
        return self.token_times_s[0] - self.sent_s

    def server_times_s(self) -> tuple[float, float, float]:
        """The queue, prefill and decode time that vLLM would report for it, once it has finished."""
        assert self.admitted_s is not None
        queue_s = self.admitted_s - self.sent_s - self.accounts.overhead_s
        prefill_s = self.token_times_s[0] - self.admitted_s
        decode_s = self.token_times_s[-1] - self.token_times_s[0]
        return queue_s, prefill_s, decode_s
