"""Bounds the prompts that one worker keeps: those of open requests, and of an open loop's conversations."""

from phasescope.workload.files.skips import Notify
from phasescope.workload.messages import size_in_chars
from phasescope.workload.prompt import Prompt

# A prompt stays in memory until its answer ends, and its request body too while the server has not replied.
# This is about 450 prompts of 100,000 tokens, and keeps a worker under 1 GB.
MAX_PROMPT_MB = 256


class PromptMemory:
    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._chars = 0
        self._warned = False

    def reserve(self, prompt: Prompt) -> bool:
        """Whether the prompt may be kept. If so, it counts against the limit until `free`."""
        if self._chars < MAX_PROMPT_MB * 10**6:
            self._chars += size_in_chars(prompt.messages)
            return True
        if not self._warned:
            self._warned = True
            self._notify(
                "prompt_memory",
                f"The prompts of unfinished requests and conversations filled a worker's {MAX_PROMPT_MB} MB. "
                "Requests beyond that were not sent and count as client_limit errors, and conversations lost "
                "their history. This limit is phasescope's, not the server's. Lower the load, or raise --workers.",
            )
        return False

    def free(self, prompt: Prompt) -> None:
        self._chars -= size_in_chars(prompt.messages)
