"""Whether two runs sent the same work, without which a difference may not be the server's."""

from collections.abc import Sequence
from pathlib import PurePath

from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.levels import workload_of
from phasescope.display import number
from phasescope.profile.model import Profile

_CLASS_TRAITS = {
    "weight": "mix",
    "input_tokens": "prompt lengths",
    "output_tokens": "answer lengths",
    "prefix_tokens": "shared prefix",
    "prefix_pool": "shared prefix",
    "turns": "conversations",
    "turn_tokens": "conversations",
    "think_time_s": "think time",
    "hang_up": "hang-ups",
    "dataset_column": "dataset",
}
_UNLIKE_LENGTHS = 1.25
_LENGTHS_TO_TELL = 20


def workload_differences(baseline: Profile, other: Profile, shared: Sequence[tuple[str, Level, Level]]) -> list[str]:
    """`shared` has each level that both ran: its label, the baseline's and the other's."""
    old, new = _traits(baseline), _traits(other)
    found = ["classes"] if old["classes"] != new["classes"] else [name for name in old if old[name] != new[name]]
    for label, before, after in shared:
        if workload_of(before.setting) != workload_of(after.setting):
            found.append(f"lengths or mix at {label}")
    if found:
        return found
    # The same profile can still come out differently, as when one server ends answers early.
    for _, before, after in shared:
        for name, was, now in (
            ("prompts", before.input_length, after.input_length),
            ("answers", before.output_length, after.output_length),
        ):
            if was and now and min(was.count, now.count) >= _LENGTHS_TO_TELL:
                shorter, longer = sorted((was, now), key=lambda spread: spread.p50)
                if longer.p50 > max(_UNLIKE_LENGTHS * shorter.p50, shorter.p90):
                    return [f"median {name} of {number(was.p50)} and {number(now.p50)} tokens"]
    return []


def _traits(profile: Profile) -> dict[str, list[object]]:
    """Files count by name alone, since a checkout moves between machines."""
    traits: dict[str, list[object]] = {
        "classes": [len(profile.classes)],
        "arrivals": [profile.arrival, profile.burstiness],
        "trace": [PurePath(profile.trace or "").name],
        "dataset": [PurePath(each.dataset or "").name for each in profile.classes],
        "extra body": [profile.target.extra_body],
    }
    for key, name in _CLASS_TRAITS.items():
        traits.setdefault(name, []).extend(getattr(each, key) for each in profile.classes)
    return traits
