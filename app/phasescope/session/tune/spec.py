"""An experiment as a value."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from phasescope.analysis.figures.capacity import By, Sizing
from phasescope.profile.model import Target
from phasescope.session.spec import RunSpec
from phasescope.tuning.command import PORT, ServerCommand, Values
from phasescope.wire.secrets import MASK, body_secrets, public_body, redact

_USUAL_PORT = 8000  # in a command to paste, where phasescope picked the port


@dataclass(frozen=True)
class TuneSpec:
    search: RunSpec  # each trial's, but for its server, its recording and where it begins
    command: ServerCommand
    grid: tuple[Values, ...]  # empty if the tuner is to lead itself
    origin: str | None  # where the server will listen; None is a free port on loopback
    port: int | None
    budget_s: float
    start_timeout_s: float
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
        return tuple(dict.fromkeys([*found, *inherited]))

    def shown(self, values: Values) -> tuple[Values, str]:
        """The values and the command to paste, without their secrets."""
        command = self.command.with_values({**values, PORT: self.port or _USUAL_PORT})
        secrets = command.secrets
        safe = {name: MASK if str(value) in secrets else value for name, value in values.items()}
        safe |= {name: redact(value, secrets) for name, value in safe.items() if isinstance(value, str)}
        return safe, command.shown()

    def digest(self, *more: object) -> str:
        """Of all that decides a trial's result, but for secrets."""
        profile = self.search.profile
        target = Target(
            model=profile.target.model, api=profile.target.api, extra_body=public_body(profile.target.extra_body)
        )
        commands = [self.shown(values)[1] for values in self.grid or ({},)]
        parts = [commands, replace(profile, target=target), self.search.search, self.rounds, more]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]
