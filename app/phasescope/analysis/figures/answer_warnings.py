"""Warnings about the answers themselves: ones that hang, have the wrong length, or cannot be counted or timed."""

from collections.abc import Iterator, Mapping

from phasescope.analysis.figures.summary import RunWarning
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.slo import HANG_US
from phasescope.display import counted, milliseconds, number, plain

# Below this share of the asked length, the load is no longer the one that was planned.
_SHORT_MEAN_SHARE = 0.8
# A silence up to this many times the longest gap may be one more of the stalls that the run has shown.
_LONGEST_GAP_FACTOR = 2
_MODELS_SHOWN = 3


def answer_warnings(requests: Counters) -> Iterator[RunWarning]:
    message = _silent_streams(requests)
    if message:
        yield RunWarning("silent_streams", message)
    message = _short_answers(requests)
    if message:
        yield RunWarning("short_answers", message)
    if requests.long_answers:
        yield RunWarning(
            "long_answers",
            f"{_out_of(requests.long_answers, requests)} ran well past the length asked for. {_mean_length(requests)}, "
            "so there was more decode than planned. The server ignores max_tokens, or --extra-body overrides it.",
        )
    if requests.unmatched_answers:
        yield RunWarning(
            "tpot_unknown",
            f"TPOT leaves out {_out_of(requests.unmatched_answers, requests)}, because the stream does not show when "
            "the tokens that the server counted were made. That happens when a tool parser or a gateway holds tokens "
            "back, when reasoning is hidden, and when empty chunks are sent as pings. ITL is the time between chunks.",
        )
    if requests.bogus_usages:
        yield RunWarning(
            "bogus_usage",
            f"The usage of {_out_of(requests.bogus_usages, requests)} had a count or a time that cannot be true. "
            "It is left out, and an estimate stands in for a length. Check any gateway in front of the server.",
        )
    message = _other_models(requests)
    if message:
        yield RunWarning("other_model", message)


def _other_models(requests: Counters) -> str:
    sentences = []
    if requests.fallbacks:
        sentences.append(f"{_answers_by(requests.fallbacks)}, a fallback for the model asked for, and count as failed.")
    if requests.aliases:
        sentences.append(
            f"{_answers_by(requests.aliases)} and are in the figures. "
            "Unless that is another name for the model asked for, the figures are not that model's."
        )
    return " ".join(sentences)


def _answers_by(models: Mapping[str, int]) -> str:
    names = sorted(models, key=lambda name: (-models[name], name))[:_MODELS_SHOWN]
    return f"{counted(sum(models.values()), 'answer')} came from {', '.join(plain(name, 80) for name in names)}"


def _silent_streams(requests: Counters) -> str | None:
    if not len(requests.silence_us):
        return None
    (longest_us,) = requests.silence_us.quantiles([1])
    longest_gap_us = requests.itl_us.quantiles([1])[0] if len(requests.itl_us) else 0
    if longest_us < max(HANG_US, _LONGEST_GAP_FACTOR * longest_gap_us):
        return None
    return (
        f"An answer stopped midway and has had no token for {milliseconds(longest_us / 1000)}, far longer than any "
        f"gap that ended. Of the {counted(len(requests.silence_us), 'unfinished answer')}, ITL, TPOT and end-to-end "
        "latency are known only as lower bounds. The server may have hung: look in its log."
    )


def _short_answers(requests: Counters) -> str | None:
    if requests.output_length.total < _SHORT_MEAN_SHARE * requests.asked_tokens:
        return (
            f"{_mean_length(requests)}, so there was less decode than planned. "
            "The server ends them early: it was not sent ignore_eos, or does not obey it."
        )
    if requests.short_answers:
        return (
            f"{_out_of(requests.short_answers, requests)} ended well before the length asked for. They count as "
            "complete, since the server is not known to force their length with ignore_eos."
        )
    return None


def _mean_length(requests: Counters) -> str:
    answers = len(requests.output_length)
    mean = number(requests.output_length.total / answers)
    return f"Answers averaged {mean} tokens of the {number(requests.asked_tokens / answers)} asked for"


def _out_of(count: int, requests: Counters) -> str:
    return f"{count:,} of {counted(requests.ok, 'answer')}"
