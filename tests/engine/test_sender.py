from types import SimpleNamespace

from phasescope.engine.worker.sender import Sender


def test_waiting_prompts_are_bounded_and_the_user_is_told_once():
    notices = []
    sender = Sender(None, None, None, range(0), None, lambda kind, message: notices.append(kind))
    prompt = SimpleNamespace(messages=[{"role": "user", "content": "x" * 10**6}])
    kept = sum(sender.reserve_memory(prompt) for _ in range(1000))
    assert (kept, notices) == (256, ["prompt_memory"])
    sender.free_memory(prompt)
    assert sender.reserve_memory(prompt)
