"""A request as the scheduler sees it: token counts and times."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Request:
    sent_s: float
    prompt_tokens: int
    output_tokens: int
    # Of the leading text that another request may share. Each stands for all text up to its place.
    block_keys: Sequence[int] = ()

    # The fleet and the scheduler fill in the rest.
    token_times_s: list[float] = field(default_factory=list)
    overhead_s: float = 0  # before its worker's queue: the network, the front end, and any prefill elsewhere
    admitted_s: float | None = None
    cached_tokens: int = 0
    preemptions: int = 0
    error: str | None = None
    replica: str = ""  # the name of its worker, in a fleet of several
    prefill: "Request | None" = None  # its prompt, as the request that a prefill worker got

    @property
    def prefill_replica(self) -> str:
        return self.prefill.replica if self.prefill else ""

    @property
    def is_transferred(self) -> bool:
        """Its KV cache comes from a prefill worker. Once it has been preempted, it is computed again where it is."""
        return self.prefill is not None and self.admitted_s is None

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
        queue_s = self.admitted_s - self.sent_s - self.overhead_s
        prefill_s = self.token_times_s[0] - self.admitted_s
        decode_s = self.token_times_s[-1] - self.token_times_s[0]
        return queue_s, prefill_s, decode_s
