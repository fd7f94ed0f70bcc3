"""Whether two runs did the same work. If they did not, a difference may not be the server's."""

import math
from collections.abc import Sequence
from pathlib import PurePath

from phasescope.analysis.compare.matching import LevelPair
from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.fold.levels import workload_of
from phasescope.display import number
from phasescope.profile.model import Profile

EXTRA_BODY = "extra body"
_PROMPT_LENGTHS = "prompt lengths"
_ANSWER_LENGTHS = "answer lengths"
_CLASS_TRAITS = {
    "weight": "mix",
    "input_tokens": _PROMPT_LENGTHS,
    "output_tokens": _ANSWER_LENGTHS,
    "prefix_tokens": "shared prefix",
    "prefix_pool": "shared prefix",
    "turns": "conversations",
    "turn_tokens": "conversations",
    "think_time_s": "think time",
    "hang_up": "hang-ups",
    "dataset_column": "dataset",
    "model": "classes' models",
    "extra_body": EXTRA_BODY,
}

# Lengths move throughput and latency about in proportion, and a gate's limit is commonly 10%.
_UNLIKE_LENGTHS = 1.1
# In standard errors. It is three, not two, because every shared level is tested.
_SIGNIFICANT = 3
_FEWEST_LENGTHS = 3


def workload_differences(baseline: Profile | None, other: Profile | None, pairs: Sequence[LevelPair]) -> list[str]:
    """A phrase for each way in which they differ. A run from elsewhere may have no profile."""
    found = _profile_differences(baseline, other) if baseline and other else []
    set_alike = []
    for pair in pairs:
        if workload_of(pair.before.setting) == workload_of(pair.after.setting):
            set_alike.append(pair)
        else:
            found.append(f"lengths or mix at {pair.label}")
    # The same profile can still come out differently, as when one server ends its answers early.
    if _PROMPT_LENGTHS not in found:
        found += _real_lengths("prompts", "input_length", set_alike)
    if _ANSWER_LENGTHS not in found:
        found += _real_lengths("answers", "output_length", set_alike)
    return found


def _profile_differences(baseline: Profile, other: Profile) -> list[str]:
    if len(baseline.classes) != len(other.classes):
        return ["classes"]
    old = _traits(baseline)
    new = _traits(other)
    return [name for name in old if old[name] != new[name]]


def _traits(profile: Profile) -> dict[str, list[object]]:
    """Files count by name alone, since a checkout moves between machines."""
    traits: dict[str, list[object]] = {
        "arrivals": [profile.arrival, profile.burstiness],
        "trace": [PurePath(profile.trace or "").name, bool(profile.trace_user)],
        "dataset": [PurePath(each.dataset or "").name for each in profile.classes],
        EXTRA_BODY: [profile.target.extra_body],
    }
    for key, name in _CLASS_TRAITS.items():
        traits.setdefault(name, []).extend(getattr(each, key) for each in profile.classes)
    return traits


def _real_lengths(what: str, field: str, pairs: Sequence[LevelPair]) -> list[str]:
    """A phrase for the first level at which the mean lengths clearly differ."""
    for pair in pairs:
        before = getattr(pair.before, field)
        after = getattr(pair.after, field)
        if not (before and after and before.mean and after.mean):
            continue
        shorter, longer = sorted((before.mean, after.mean))
        noise = math.hypot(_standard_error(before), _standard_error(after))
        if longer > _UNLIKE_LENGTHS * shorter and longer - shorter > _SIGNIFICANT * noise:
            return [f"{what} averaged {number(before.mean)} and {number(after.mean)} tokens at {pair.label}"]
    return []


def _standard_error(lengths: Spread) -> float:
    """Of the mean, by the largest variance that samples of this mean and range can have (Bhatia and Davis)."""
    if lengths.count is None or lengths.mean is None or lengths.min is None or lengths.max is None:
        return 0
    if lengths.count < _FEWEST_LENGTHS:
        return math.inf
    variance = (lengths.max - lengths.mean) * (lengths.mean - lengths.min)
    return math.sqrt(max(variance, 0) / lengths.count)
