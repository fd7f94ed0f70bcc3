"""Words for a level's verdict and steps, and for the server's settings, which the screen and the reports share."""

from typing import NamedTuple

from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, GapSplit, ServerTime, Stage, StepFigures, Verdict
from phasescope.analysis.figures.summary import Figures, ServerFigures
from phasescope.display import capitalized, counted, milliseconds, number, percent, plain
from phasescope.servers.config import SchedulerConfig, routing_text, workers_text
from phasescope.steps.sample import ShownCosts

NO_STEPS = "No steps show"
NO_STEPS_REASON = (
    "Steps are read from tokens that arrive together. A buffer on the path hides them, "
    "and so do replicas that cannot be told apart. A level with few tokens has too few to tell."
)

STAGE_PHASES: dict[Stage, str] = {"start": "prefill", "stream": "decode"}

_QUEUES = {
    "batch_limit": "queue for the batch limit",
    "kv_cache": "queue for the KV cache",
    "prefill": "queue behind prefill",
    "step": "queue for the running step",
    "cap": "queue at phasescope's cap",
}
_VISIBLE_SHARE = 0.005  # less would be written as 0%
_POOR_FIT = 0.5  # costs that explain less of the variance than this are mostly noise
_GIB = 2**30


def cause_text(verdict: Verdict) -> str:
    if verdict.waits_for:
        return _QUEUES[verdict.waits_for]
    return verdict.cause.replace("_", " ")


def verdicts_in_order(diagnosis: Diagnosis) -> list[tuple[Stage, Verdict]]:
    """The one behind the answer comes first. One that only repeats the answer is left out."""
    verdicts: list[tuple[Stage, Verdict]] = [("start", diagnosis.start), ("stream", diagnosis.stream)]
    if diagnosis.slow == "stream":
        verdicts.reverse()
    return [(stage, verdict) for stage, verdict in verdicts if verdict.evidence != diagnosis.answer]


def slow_cause_text(diagnosis: Diagnosis, *, terse: bool = False) -> str:
    """Empty for a healthy level. `terse` does not say what a queue is for."""
    if diagnosis.slow is None:
        return ""
    verdict: Verdict = getattr(diagnosis, diagnosis.slow)
    return cause_text(Verdict(verdict.cause, "") if terse else verdict)


class AdviceWords(NamedTuple):
    action: str
    setting: str  # empty if no flag does it
    effect: str  # empty if it has not been predicted
    tradeoff: str


def advice_words(advice: Advice) -> AdviceWords:
    setting = plain(advice.setting) if advice.flag else ""
    effect = f"PREDICTED: {advice.effect}" if advice.effect else ""
    return AdviceWords(plain(capitalized(advice.action)), setting, effect, f"Trade-off: {plain(advice.tradeoff)}.")


def preemptions_text(count: int) -> str:
    return counted(count, "preemption") if count else ""


def cached_note(figures: Figures, server: ServerFigures | None) -> str:
    """Follows any amount of prompt tokens, which would else read as work that the server did."""
    share = figures.tokens.cached_share
    if share is None and server:
        share = server.cache_hit_share
    return f" ({percent(share)} cached)" if share else ""


def gap_parts_ms(split: GapSplit) -> dict[str, float]:
    return {
        "decode": split.decode_ms,
        "others' prefill": split.interference_ms,
        "preemption": split.preempted_ms,
        "unexplained": split.unexplained_ms,
    }


def sum_text(parts_ms: dict[str, float]) -> str:
    """Parts too small to matter are left out."""
    least_ms = _VISIBLE_SHARE * sum(parts_ms.values())
    return " + ".join(f"{name} {milliseconds(part_ms)}" for name, part_ms in parts_ms.items() if part_ms >= least_ms)


def time_shares(time: ServerTime) -> dict[str, float]:
    """By name, in the order in which they are drawn. Few servers pause, so that part is named only where it shows."""
    shares = {"prefill": time.prefill, "decode": time.decode, "paused": time.paused, "idle": time.idle}
    if time.paused < _VISIBLE_SHARE:
        del shares["paused"]
    return shares


def steps_text(steps: StepFigures) -> str:
    text = f"The level had {counted(steps.count, 'step')}, with a mean batch of {number(steps.batch_mean)}"
    text += f" and at most {steps.batch_max:,}."
    if steps.prompt_tokens_max:
        text += f" One step held up to about {counted(steps.prompt_tokens_max, 'prompt token')}."
    return text


def costs_text(costs: ShownCosts | None) -> str:
    if costs is None:
        return "There are too few steps to fit their costs."
    if costs.explained_share < _POOR_FIT:
        return "The steps' times vary mostly for other reasons than batch, context and prompts, so no costs are given."
    parts = [f"A step takes {milliseconds(costs.step_ms)}"]
    if costs.stream_ms:
        parts.append(f"{_cost(costs.stream_ms)} for each stream")
    if costs.context_token_ms:
        parts.append(f"{_cost(1000 * costs.context_token_ms)} for every 1,000 tokens of context")
    if costs.stream_ms is None:
        parts.append("what its streams add, which these steps do not show")
    sentences = [", plus ".join(parts) + "."]
    prompt_parts = []
    if costs.prompt_step_ms:
        prompt_parts.append(_cost(costs.prompt_step_ms))
    if costs.prompt_token_ms:
        prompt_parts.append(f"{_cost(100 * costs.prompt_token_ms)} for every 100 of its tokens")
    if prompt_parts:
        sentences.append(f"A prompt in it adds about {', plus '.join(prompt_parts)}.")
    sentences.append(f"This fit explains {percent(costs.explained_share)} of the variance in the latest steps.")
    return " ".join(sentences)


def _cost(cost_ms: float) -> str:
    """On a GPU, a stream costs a few microseconds, which must not read as nothing."""
    if cost_ms < 1:
        return f"{cost_ms:.3f} ms"
    return milliseconds(cost_ms)


def config_text(config: SchedulerConfig) -> str:
    """Only what the server reports."""
    phrases = []
    if config.workers > 1:
        phrases.append(workers_text(config))
        phrases += [f"{routing_text(config.routing)} routing"] if config.routing else []
    sizes = {
        "batch limit {:,}": config.batch_limit,
        "up to {:,} prompt tokens a step": config.chunk_tokens,
        "KV cache of {:,} tokens": config.cache_tokens,
        "block size {:,}": config.block_tokens,
    }
    phrases += [wording.format(size) for wording, size in sizes.items() if size]
    if config.cache_bytes:  # it overrides the memory share
        phrases.append(f"{config.cache_bytes / _GIB:.3g} GiB for the KV cache")
    elif config.memory_share:
        phrases.append(f"memory share {config.memory_share:g}")
    switches = {
        "prefix caching": config.prefix_cache,
        "mixed chunks": config.mixed_chunks,
        "speculative decoding": config.speculative,
    }
    for name, is_on in switches.items():
        if is_on is not None:
            phrases.append(f"{name} {'on' if is_on else 'off'}")
    return " · ".join(phrases)
