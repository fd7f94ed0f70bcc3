"""A run as a value: everything that decides what is sent and what is kept, and nothing about how it is shown."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from phasescope.errors import InputError
from phasescope.profile.model import Profile, Setting, TraceUser
from phasescope.session.target import Server

if TYPE_CHECKING:
    from phasescope.preflight.findings import Findings
    from phasescope.session.schedules import Schedule

_MOST_FIRST_USERS = 16


@dataclass(frozen=True)
class Search:
    """Looks for the highest load that meets the SLO. The first stage gives its start and each level's length."""

    highest_load: float | None = None
    predicted_limit: float | None = None  # tried first, in place of that start
    floor: float | None = None  # tried before even that. If it misses the SLO, no lower load is tried.


@dataclass(frozen=True)
class NewRecording:
    """A recording in this folder, named by the time and the profile or model. It may fail, and the run go on."""

    folder: Path


@dataclass(frozen=True)
class RunSpec:
    profile: Profile  # with at least one stage
    server: Server = field(default_factory=Server)
    search: Search | None = None  # None runs the profile's stages
    schedule: "Schedule | None" = None  # in place of the stages, such as the probe's levels
    findings: "Findings | None" = None  # of a preflight that has already been made
    api_key: str | None = field(default=None, repr=False)  # None looks in the environment
    preflight: bool = True
    metrics_urls: tuple[str, ...] | None = None  # None tries the server's usual page, and () reads none
    gpu_metrics_urls: tuple[str, ...] = ()
    workers: int | None = None  # None is as many as the load needs, or one on each node of a Ray cluster
    ray_address: str | None = None
    recording: Path | NewRecording | None = None
    baseline: Path | None = None  # an earlier recording to compare with
    with_rows: bool = False  # whether the results keep a row for each request
    label: str = ""  # names the run in tables and legends


def has_slo(profile: Profile, setting: Setting) -> bool:
    slo = setting.slo or profile.slo
    return slo.is_set or any(kind.slo.is_set for kind in profile.classes)


def check_searchable(profile: Profile, setting: Setting, fix: str) -> None:
    if not has_slo(profile, setting):
        raise InputError(f"A search needs an SLO. {fix}")
    if profile.trace and setting.open_loop:
        raise InputError("A search can play a trace only as users. Use `phasescope search --trace`, by concurrency.")


def users_to_start_with(user: TraceUser) -> int:
    """So many that one of them has a request in flight, on average. Fewer would send too little to be judged."""
    return min(1 + int(user.pause_s / max(user.request_s, 0.001)), _MOST_FIRST_USERS)
