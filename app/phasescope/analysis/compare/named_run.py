"""A run as a comparison sees it."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from phasescope.analysis.compare.like_for_like import LevelRequests
from phasescope.analysis.figures.summary import Level, Summary
from phasescope.profile.model import Profile


@dataclasses.dataclass(frozen=True)
class NamedRun:
    name: str
    summary: Summary
    profile: Profile | None = None
    requests: Sequence[LevelRequests] = ()  # of each level, for the gate
    interrupted: bool = False  # it was stopped before its last level's bound

    @property
    def title(self) -> str:
        """Its label, or else its file."""
        return self.summary.label or self.name

    def of_class(self, class_name: str | None) -> "NamedRun":
        """With the figures of one class alone in its levels."""
        if class_name is None:
            return self
        levels = [level.of_class(class_name) for level in self.summary.levels]
        requests = [each.where(each["class"] == class_name) for each in self.requests]
        return dataclasses.replace(self, summary=replace(self.summary, levels=levels), requests=requests)

    def was_cut_off_in(self, level: Level) -> bool:
        killed = any(warning.kind == "cut_off" for warning in self.summary.warnings)
        return level is self.summary.levels[-1] and (killed or self.interrupted)
