from types import SimpleNamespace

from phasescope.pacing.memory import PromptMemory


def test_waiting_prompts_are_bounded_and_the_user_is_told_once():
    notices = []
    memory = PromptMemory(lambda kind, message: notices.append(kind))
    prompt = SimpleNamespace(messages=[{"role": "user", "content": "x" * 10**6}])
    kept = sum(memory.reserve(prompt) for _ in range(1000))
    assert (kept, notices) == (256, ["prompt_memory"])
    memory.free(prompt)
    assert memory.reserve(prompt)
