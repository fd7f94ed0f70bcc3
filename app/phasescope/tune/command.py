"""The server's command line, as words. No shell ever reads it, and it comes only from the user's own command line."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import msgspec

from phasescope.errors import InputError
from phasescope.servers.config import Change, SchedulerConfig
from phasescope.servers.engine import Engine, size
from phasescope.servers.engines import ENGINES
from phasescope.tune.launcher import Launcher
from phasescope.wire.secrets import MASK, body_secrets, redact

PORT = "port"

# By a placeholder's name, or by a flag. For a flag, true adds it and false takes it out.
Values = Mapping[str, str | int | float | bool]

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_FLAG = re.compile("--?[a-z]")
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|<|[012&]?>>?\S*")
_JSON_PAIR = re.compile(r'"([^"]+)"\s*:\s*"([^"]+)"')
_SHORT_NAMES = {flag.short: flag.name for engine in ENGINES for flag in engine.flags.values() if flag.short}
_WRAPPERS = ("taskset", "srun")  # each has a -c of its own
_SHELLS = ("sh", "bash", "zsh", "dash")


@dataclass(frozen=True, repr=False)
class ServerCommand:
    variables: tuple[str, ...]  # the NAME=VALUE words before the program
    words: tuple[str, ...]

    @staticmethod
    def parse(typed: str) -> "ServerCommand":
        """No message quotes the command, since it may hold a key."""
        try:
            words = shlex.split(typed.replace("\\\n", ""))
        except ValueError:
            raise InputError("--serve has a quote that is never closed. Close it.") from None
        first = next((index for index, word in enumerate(words) if not _ASSIGNMENT.match(word)), None)
        if first is None:
            raise InputError("--serve names no program. Give one, as in 'vllm serve MODEL --port {port}'.")
        if any(_SHELL_WORD.fullmatch(word) for word in words):
            raise InputError("--serve runs with no shell, so |, &, ; and > cannot work. Put them in a script.")
        return ServerCommand(tuple(words[:first]), tuple(words[first:]))

    @cached_property
    def launcher(self) -> Launcher:
        return Launcher.of(self.words)

    @property
    def placeholders(self) -> set[str]:
        return {name for word in (*self.variables, *self.words) for name in _PLACEHOLDER.findall(word)}

    @property
    def takes_flags(self) -> bool:
        """A flag that is added after `sh -c '…'` would reach the shell, and not the server."""
        names = [word.rpartition("/")[2] for word in self.words]
        return not any(name in _SHELLS and option.endswith("c") for name, option in pairwise(names))

    def with_values(self, values: Values) -> "ServerCommand":
        """A word that comes out empty is dropped, so that a switch can be tried with and without."""

        def filled(words: tuple[str, ...]) -> tuple[str, ...]:
            texts = [_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in words]
            return tuple(text for text, word in zip(texts, words, strict=True) if text or not word)

        command = ServerCommand(filled(self.variables), filled(self.words))
        for flag, value in values.items():
            if flag.startswith("-"):
                command = command._with_flag(flag, value)
        return command

    @cached_property
    def flags(self) -> dict[str, str | None]:
        """By their long names. As in the servers, the last of several wins, and the command beats its config file."""
        return self.flags_in_file | {flag: value for flag, value, _ in self._uses()}

    @cached_property
    def flags_in_file(self) -> dict[str, str | None]:
        named = next((value for flag, value, _ in self._uses() if flag == "--config"), None)
        path = named and self.launcher.host_path(named)
        try:
            settings = msgspec.yaml.decode(path.read_bytes(), type=dict[str, object]) if path else {}
        except (OSError, msgspec.DecodeError):
            return {}  # the server may be able to read it, or will say what is wrong
        flags: dict[str, str | None] = {}
        for key, value in settings.items():
            flag = f"--{key}".replace("_", "-")
            if value is True:
                flags[flag] = None
            elif isinstance(value, list):
                flags[flag] = " ".join(map(str, value))
            elif value:
                flags[flag] = str(value)
        return flags

    def config(self, engine: Engine) -> SchedulerConfig:
        """The limits that it sets."""
        flags = {setting: self.flags.get(flag.name) for setting, flag in engine.flags.items()}
        return SchedulerConfig(batch_limit=size(flags.get("batch_limit")), chunk_tokens=size(flags.get("chunk_tokens")))

    def values_for(
        self, engine: Engine, changes: Iterable[Change], config: SchedulerConfig, context_tokens: int | None
    ) -> Values:
        """The flags that make these changes. `context_tokens` is what the server has for a request now."""
        values: dict[str, float] = {}
        for change in changes:
            flag = engine.flags[change.setting]
            if isinstance(change.value, bool):
                values[flag.name] = change.value != flag.turns_off
                if not values[flag.name] and flag.name in self.flags_in_file:
                    return {}  # no flag takes back a switch of the config file
            else:
                values[flag.name] = flag.typed(change.value, config)
        return engine.with_companions(values, self.flags, context_tokens)

    def _uses(self) -> Iterator[tuple[str, str | None, range]]:
        """Each flag of the server, its value, and the words that they take."""
        for index, word in enumerate(self.words):
            name, equals, value = word.partition("=")
            is_wrapper_s = name in _SHORT_NAMES and self.words[index - 1].endswith(_WRAPPERS)
            if is_wrapper_s or index < self.launcher.server or not _FLAG.match(name):
                continue
            flag = _SHORT_NAMES.get(name, name.replace("_", "-"))
            following = self.words[index + 1 : index + 2]
            if equals:
                yield flag, value, range(index, index + 1)
            elif following and not _FLAG.match(following[0]):
                yield flag, following[0], range(index, index + 2)
            else:
                yield flag, None, range(index, index + 1)

    def _with_flag(self, flag: str, value: str | float | bool) -> "ServerCommand":
        if isinstance(value, bool):
            opposite = f"--no-{flag.removeprefix('--')}"
            dropped = [place[0] for name, _, place in self._uses() if name in (flag, opposite)]
            added = [flag] * value
        else:
            dropped = [index for name, _, place in self._uses() if name == flag for index in place]
            added = [flag, str(value)]
        kept = [word for index, word in enumerate(self.words) if index not in dropped]
        return replace(self, words=(*kept, *added))

    @property
    def environment(self) -> dict[str, str]:
        return dict(word.split("=", 1) for word in self.variables)

    @property
    def api_key(self) -> str | None:
        """The key that the server will ask for."""
        assignments = (word.removeprefix("--env=") for word in (*self.variables, *self.words))  # also sudo's, Docker's
        variables = dict(word.split("=", 1) for word in assignments if _ASSIGNMENT.match(word))
        by_variables = (variables.get(engine.key_variable or "") for engine in ENGINES)
        keys = (self.flags.get("--api-key") or "").split()
        return next(filter(None, (*keys, *by_variables)), None)

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """Also those inside one word, as in a shell's script or a JSON setting."""
        in_file = [word for flag, value in self.flags_in_file.items() for word in (flag, value or "")]
        words = [*self.variables, *self.words, *in_file]
        pieces = [piece.strip("'\"") for word in words for piece in word.split()]
        named = [pair for word in words for pair in _JSON_PAIR.findall(word)]
        for parts in (words, pieces):
            flag = ""
            for part in parts:
                name, equals, value = part.partition("=")
                if part.startswith("-"):
                    flag = "" if equals else name
                else:
                    named.append((flag, part))  # every value of a flag, since vLLM takes several keys
                if equals and " " not in name:
                    named.append((name, value))
        return tuple(dict.fromkeys(secret for name, value in named for secret in body_secrets({name: value})))

    def shown(self) -> str:
        """To paste into a shell, with its secrets masked."""
        secrets = self.secrets

        def safe(word: str) -> str:
            name, equals, value = word.partition("=")
            if word in secrets:
                return MASK
            return f"{name}={MASK}" if equals and value in secrets else redact(word, secrets)

        variables = (safe(word).partition("=") for word in self.variables)
        assignments = [f"{name}={shlex.quote(value)}" for name, _, value in variables]
        return " ".join([*assignments, shlex.join(map(safe, self.words))])
