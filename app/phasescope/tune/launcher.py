"""What may stand before the server in its command: sudo, and a container engine's `run` up to the image."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from phasescope.errors import InputError

_CONTAINER_ENGINES = ("docker", "podman", "nerdctl")
# The options of `run` that take no value. The first word that is no option and no value is the image.
_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|rmi|init|detach|interactive|tty|privileged|publish-all|quiet|read-only|replace|env-host"
    r"|no-healthcheck|no-hosts|oom-kill-disable|sig-proxy|use-api-socket|disable-content-trust)"
)
_NEEDS_A_TERMINAL = ("-it", "-ti", "-i", "--interactive")
_SUDO_TIMEOUT_S = 10


@dataclass(frozen=True)
class Launcher:
    sudo: int | None = None  # the places of these words in the command
    run: int | None = None
    server: int = 0  # where the server's own words may begin
    engine: tuple[str, ...] = ()  # the words that call the container engine, with any sudo
    options: dict[str, list[str]] = field(default_factory=dict)  # of `run`

    @staticmethod
    def of(words: Sequence[str]) -> "Launcher":
        names = [PurePath(word).name for word in words]
        engine = next((index for index, name in enumerate(names) if name in _CONTAINER_ENGINES), len(words))
        sudo = names.index("sudo") if "sudo" in names[:engine] else None
        if "run" not in words[engine:] or "compose" in words[engine:]:
            return Launcher(sudo)
        run = words.index("run", engine)
        options: dict[str, list[str]] = {}
        index = run + 1
        while index < len(words) - 1 and words[index].startswith("-"):
            name, equals, value = words[index].partition("=")
            is_joined = re.fullmatch(r"-\w.+", name)  # as in -p8000:8000
            if not (equals or is_joined or _SWITCH.fullmatch(name)):
                index += 1
                value = words[index]
            options.setdefault(name, []).append(value)
            index += 1
        calling = [word for word in _never_asking(words[:run], sudo) if word != "container"]
        return Launcher(sudo, run, index + 1, tuple(calling), options)

    def unattended(self, words: Sequence[str], label: str) -> list[str]:
        """The command with no need of a terminal, and with a label by which its container can be ended."""
        if self.run is not None:
            options = [word for word in words[self.run + 1 : self.server] if word not in _NEEDS_A_TERMINAL]
            words = [*words[: self.run + 1], "--label", label, *options, *words[self.server :]]
        return _never_asking(words, self.sudo)

    def host_port(self, port: str | None) -> str | None:
        """Where the server's port is published. If the server names none, the only one that is."""
        pairs = [value.removesuffix("/tcp").split(":")[-2:] for value in self._values("-p", "--publish")]
        published = [pair[0] for pair in pairs if len(pair) == 2 and port in (None, pair[1])]
        return published[0] if len(published) == 1 else port

    def host_path(self, path: str) -> Path | None:
        """Of a file that the server reads. None if it exists only in the container."""
        if self.run is None:
            return Path(path)
        mounts = [value.split(":")[:2] for value in self._values("-v", "--volume") if ":" in value]
        for source, target in sorted(mounts, key=lambda mount: -len(mount[1])):
            if PurePath(path).is_relative_to(target):
                return Path(source) / PurePath(path).relative_to(target)
        return None

    def refuse_unstoppable(self, words: Sequence[str]) -> None:
        """What sudo starts can only be ended through sudo, and by then nobody is there to give a password."""
        if self.sudo is None:
            return
        trial = [*self.engine, "ps", "--quiet"] if self.engine else [words[self.sudo], "-n", "kill", "-l"]
        try:
            subprocess.run(
                trial,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,  # as the server's is, where a password given in this terminal does not count
                timeout=_SUDO_TIMEOUT_S,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            shown = "docker ps" if self.engine else "kill -l"
            raise InputError(
                f"`sudo -n {shown}` fails, so phasescope could not stop the server. If sudo asks for a password, allow "
                "that program and the server's with NOPASSWD in sudoers, or run phasescope itself under sudo."
            ) from None

    def _values(self, *names: str) -> list[str]:
        return [value for name in names for value in self.options.get(name, ())]


def _never_asking(words: Sequence[str], sudo: int | None) -> list[str]:
    if sudo is None:
        return list(words)
    return [*words[: sudo + 1], "-n", *words[sudo + 1 :]]
