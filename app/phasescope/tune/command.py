"""The server's command line, as words. No shell ever reads it, and it comes only from the user's own command line."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from phasescope.errors import InputError
from phasescope.wire.secrets import MASK, body_secrets, redact

PORT = "port"

# By a placeholder's name, or by a flag. For a flag, true adds it and false takes it out.
Values = Mapping[str, str | int | float | bool]

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|<|[012&]?>>?\S*")
_JSON_PAIR = re.compile(r'"([^"]+)"\s*:\s*"([^"]+)"')
_SHORT_NAMES = {"-np": "--parallel", "-b": "--batch-size", "-c": "--ctx-size"}  # llama.cpp's
_WRAPPERS = ("taskset", "srun")  # each has a -c of its own
_CONTAINERS = ("docker", "podman", "nerdctl")  # and so has each of these, anywhere before the image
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

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]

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

    def value_of(self, flag: str) -> str | None:
        """The last of several wins, as in the servers."""
        return next((value for _, value in reversed(self._places_of(flag))), None)

    def number_of(self, flag: str | None) -> int | None:
        value = flag and self.value_of(flag)
        return int(value) if value and re.fullmatch("[1-9][0-9]{0,17}", value) else None

    def _places_of(self, flag: str) -> list[tuple[range, str | None]]:
        """The words that each use of the flag takes, and its value."""
        places: list[tuple[range, str | None]] = []
        for index, word in enumerate(self.words):
            name, equals, value = word.partition("=")
            is_wrapper_s = name in _SHORT_NAMES and self.words[index - 1].endswith(_WRAPPERS)
            is_wrapper_s |= name == "-c" and any(word.endswith(_CONTAINERS) for word in self.words[:index])
            if is_wrapper_s or _SHORT_NAMES.get(name, name.replace("_", "-")) != flag:
                continue
            following = self.words[index + 1 : index + 2]
            if equals:
                places.append((range(index, index + 1), value))
            elif following and not re.match("--?[a-z]", following[0]):
                places.append((range(index, index + 2), following[0]))
            else:
                places.append((range(index, index + 1), None))
        return places

    def _with_flag(self, flag: str, value: str | float | bool) -> "ServerCommand":
        if not isinstance(value, bool):
            dropped = [index for place, _ in self._places_of(flag) for index in place]
            added = [flag, str(value)]
        else:
            opposite = f"--no-{flag.removeprefix('--')}"
            dropped = [place[0] for name in (flag, opposite) for place, _ in self._places_of(name)]
            added = [flag] * value
        kept = [word for index, word in enumerate(self.words) if index not in dropped]
        return replace(self, words=(*kept, *added))

    @property
    def environment(self) -> dict[str, str]:
        return dict(word.split("=", 1) for word in self.variables)

    @property
    def api_key(self) -> str | None:
        """The key that the server will ask for."""
        by_variable = self.environment.get("VLLM_API_KEY") or self.environment.get("LLAMA_API_KEY")
        return self.value_of("--api-key") or by_variable

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """Also those inside one word, as in a shell's script or a JSON setting."""
        words = [*self.variables, *self.words]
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
