"""The simulated server's step cost."""

from msgspec.structs import replace

from phasescope.steps.cost import StepCost

# Fitted to published timings on eight H100s; see docs/accuracy.md.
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
