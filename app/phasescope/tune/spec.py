"""An experiment as a value."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Sizing
from phasescope.pacing.bracket import By
from phasescope.profile.model import Target
from phasescope.session.spec import RunSpec
from phasescope.tune.command import PORT, ServerCommand, Values
from phasescope.wire.secrets import MASK, body_secrets, class_secrets, public_body, redact, with_public_classes

WARMUP_S = 5  # by default, since the first batches of a new server compile kernels and fill allocators

_USUAL_PORT = 8000  # in a command to paste, where phasescope picked the port
_WAITING_SHARE = 0.25  # of the budget that is left, for a server that does not answer
_LEAST_PATIENCE_S = 10
_START_FACTOR = 3  # another set-up may start this much more slowly than the slowest so far
_COMPILING_S = 300  # or compile its kernels anew


@dataclass(frozen=True)
class TuneSpec:
    search: RunSpec  # each trial's, but for its server, its recording and where it begins
    command: ServerCommand
    grid: tuple[Values, ...]  # empty if the tuner is to lead itself
    origin: str | None  # where the server will listen; None is a free port on loopback
    port: int | None
    budget_s: float
    start_timeout_s: float
    start_timeout_given: bool
    rounds: int | None  # of the finals; None is as many as it takes
    sizing: Sizing
    runs: Path
    folder: Path | None  # None is one in `runs`

    @property
    def by(self) -> By:
        return "rate" if self.search.profile.stages[0].setting.open_loop else "concurrency"

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """A server may also log those of its environment."""
        commands = [self.command.with_values(values) for values in self.grid] or [self.command]
        found = [secret for command in commands for secret in command.secrets]
        inherited = body_secrets({name: value for name, value in os.environ.items() if not value.startswith("/")})
        return tuple(dict.fromkeys([*found, *inherited, *class_secrets(self.search.profile)]))

    def patience_s(self, left_s: float, slowest_start_s: float | None) -> float:
        """How long a server may take to get ready, and then over each step of the preflight."""
        if self.start_timeout_given:
            return self.start_timeout_s
        affordable_s = max(_WAITING_SHARE * left_s, _LEAST_PATIENCE_S)
        if slowest_start_s is not None:
            affordable_s = max(min(affordable_s, _COMPILING_S), _START_FACTOR * slowest_start_s)
        return min(self.start_timeout_s, affordable_s)

    def shown(self, values: Values) -> tuple[Values, str]:
        """The values and the command to paste, without their secrets."""
        command = self.command.with_values({**values, PORT: self.port or _USUAL_PORT})
        secrets = command.secrets
        safe = {name: MASK if str(value) in secrets else value for name, value in values.items()}
        safe |= {name: redact(value, secrets) for name, value in safe.items() if isinstance(value, str)}
        return safe, command.shown()

    def config_files(self) -> list[dict[str, str | None]]:
        """The settings in each set-up's config file, without their secrets."""
        files = []
        for values in self.grid or ({},):
            command = self.command.with_values(values)
            secrets = command.secrets
            files.append({flag: value and redact(value, secrets) for flag, value in command.flags_in_file.items()})
        return files

    def digest(self, *more: object) -> str:
        """Of all that decides a trial's result, but for secrets."""
        profile = with_public_classes(self.search.profile)
        target = Target(
            model=profile.target.model, api=profile.target.api, extra_body=public_body(profile.target.extra_body)
        )
        commands = [self.shown(values)[1] for values in self.grid or ({},)]
        parts = [commands, replace(profile, target=target), self.search.search, self.rounds, more]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]
