"""A TOML file to a Profile, or to one message that names the file, the line, the key and the fix."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from phasescope.display import plain
from phasescope.profile import parsers, values
from phasescope.profile.model import LongPrompt, Profile, RequestClass, Setting, Slo, Stage, Target, with_given
from phasescope.profile.options import OPTIONS, Option, Parser, Section, options_in
from phasescope.profile.rules import KeyPath, conflicts
from phasescope.profile.source import fault_in, line_of, parse_toml, read_text
from phasescope.profile.spelling import suggestion

_SECRET_KEY = re.compile(r"(?i)(.*api[-_ ]?key.*|key|(auth_|bearer_)?token|secret|password|env|.*_env|env_.*)")

# Other tools' words, and plain ones, that no likeness of spelling would find.
_SYNONYMS = {
    "max_concurrency": "concurrency",
    "request_rate": "rate",
    "rps": "rate",
    "qps": "rate",
    "num_prompts": "requests",
    "time": "duration",
    "isl": "input_tokens",
    "prompt_tokens": "input_tokens",
    "osl": "output_tokens",
    "max_tokens": "output_tokens",
    "completion_tokens": "output_tokens",
    "base_url": "url",
    "endpoint": "url",
    "host": "url",
    "server": "target",
    "timeout": "stall_timeout",
    "latency": "e2e",
}


class _KeyFault(ValueError):
    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def read_profile(path: Path, tell: Callable[[str], None] | None = None) -> Profile:
    text = read_text(path, tell)
    try:
        return _checked(path, parse_toml(path, text))
    except _KeyFault as fault:
        raise fault_in(path, line_of(text, fault.path), f"{_key_text(fault.path)}: {fault}") from None


def embedded_profile(path: Path, key: str, table: dict[str, Any]) -> Profile:
    """One that is a table of another file."""
    try:
        return _checked(path, table)
    except _KeyFault as fault:
        raise fault_in(path, None, f"{key}.{_key_text(fault.path)}: {fault}") from None


def _checked(path: Path, document: dict[str, Any]) -> Profile:
    profile = _Tables(path.parent.resolve()).profile(plain(path.stem), document)
    for conflict in conflicts(profile):
        raise _KeyFault(*conflict)
    return profile


class _Tables:
    """Parses each kind of table of one profile, whose paths are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def profile(self, name: str, document: dict[str, Any]) -> Profile:
        nested: dict[str, Parser] = {
            "target": self._target,
            "slo": partial(self._slo, Slo().attainment),
            "class": self._classes,
            "stage": lambda tables: tables,  # parsed below, since stages take defaults from the rest of the file
        }
        fields = self._fields(options_in(Section.TOP), document, nested)
        classes = fields.pop("class", ())
        if classes:
            fields["classes"] = classes
        if "burstiness" in fields:
            fields.setdefault("arrival", "gamma")
        parse_stage = partial(self._stage, fields.get("slo", Slo()).attainment, "trace" in fields)
        stages = _at("stage", partial(_each, parse_stage), fields.pop("stage", []))
        return with_given(Profile(name=name, stages=stages), fields)

    def _target(self, table: object) -> Target:
        fields = self._fields(options_in(Section.TARGET), table)
        urls = fields.pop("url", ())
        return Target(**fields).at(*urls)

    def _classes(self, tables: object) -> tuple[RequestClass, ...]:
        nested = {"slo": partial(self._slo, None)}
        classes = _each(lambda table: self._fields(options_in(Section.CLASS), table, nested), tables)
        if len(classes) > 1:
            for number, fields in enumerate(classes, 1):
                fields.setdefault("name", f"class{number}")
        return tuple(with_given(RequestClass(), fields) for fields in classes)

    def _stage(self, attainment: float, has_trace: bool, table: object) -> Stage:
        nested: dict[str, Parser] = {
            "mix": _mix,
            "simulator": partial(self._fields, options_in(Section.SIMULATOR)),
            "slo": partial(self._slo, attainment),
            "long_prompts": partial(_each, self._long_prompt),
        }
        fields = self._fields(options_in(Section.STAGE), table, nested)
        loads = fields.keys() & {"concurrency", "rate", "speed"}
        if "users" in fields:
            if loads:
                raise _KeyFault(("users",), f"users are a load of their own; remove them, or remove {min(loads)}")
            fields["concurrency"] = fields.pop("users")
        elif has_trace and "rate" not in loads:
            fields.setdefault("speed", 1)  # beside which concurrency is a cap
        elif not loads:
            fields["concurrency"] = 1
        setting = Setting(**{name: fields.pop(name) for name in Setting.__struct_fields__ if name in fields})
        return Stage(setting, **fields)

    def _slo(self, default_attainment: float | None, table: object) -> Slo:
        """With no default, the table may not set an attainment: a class has limits, but no target of its own."""
        options = options_in(Section.SLO)
        if default_attainment is None:
            options = [option for option in options if option.key != "attainment"]
            default_attainment = Slo().attainment
        if isinstance(table, str):
            return Slo(attainment=default_attainment).overlaid(values.slo_limits(table))
        return values.slo_of({"attainment": default_attainment} | self._fields(options, table))

    def _long_prompt(self, table: object) -> LongPrompt:
        fields = {"after_s": 0} | self._fields(options_in(Section.LONG_PROMPT), table)
        if "input_tokens" not in fields:
            raise ValueError('its length is missing; write { after = "5s", input_tokens = 8000 }')
        return LongPrompt(**fields)

    def _fields(
        self, options: list[Option], table: object, nested: Mapping[str, Parser] | None = None
    ) -> dict[str, Any]:
        """A table's parsed values, under the names of the model's fields. `nested` parses the tables inside it."""
        by_key = {option.key: option for option in options}
        nested = nested or {}
        known = [*by_key, *nested]
        if isinstance(table, list) and len(table) == 1:  # [[slo]] for [slo]
            table = table[0]
        if not isinstance(table, dict):
            raise ValueError(f"this must be one table, with keys from: {', '.join(known)}")
        for key in table:
            if key not in known:
                raise _KeyFault((key,), _unknown_key(key, known))
        fields = {}
        for key, value in table.items():
            if key in nested:
                fields[key] = _at(key, nested[key], value)
            elif by_key[key].is_path:
                fields[key] = _at(key, self._absolute_path, value)
            else:
                fields[by_key[key].field] = _at(key, by_key[key].parse, value)
        return fields

    def _absolute_path(self, value: object) -> str:
        written = parsers.path(value)
        if os.name != "nt" and PureWindowsPath(written).is_absolute():
            raise ValueError("this machine has no Windows drives; write the path relative to the profile")
        written = written.replace("\\", "/")
        if not written.startswith("~/"):
            written = str(self._folder / written)
        return parsers.storable_path(os.path.normpath(parsers.typed_path(written)))


def _mix(table: object) -> dict[str, float]:
    if not isinstance(table, dict):
        raise ValueError("write weights by class name, such as { chat = 9, rag = 1 }")
    return {name: _at(name, values.weight, weight) for name, weight in table.items()}


def _each(parse: Parser, tables: object) -> tuple[Any, ...]:
    listed = tables if isinstance(tables, list) else [tables]  # [class] for [[class]]
    return tuple(_at(index, parse, table) for index, table in enumerate(listed))


def _at(key: str | int, parse: Parser, value: object) -> Any:
    """Parses a value, and adds its key to the path of any fault in it."""
    try:
        return parse(value)
    except _KeyFault as fault:
        raise _KeyFault((key, *fault.path), str(fault)) from None
    except ValueError as fault:
        raise _KeyFault((key,), str(fault)) from None


def _unknown_key(key: str, known: Collection[str]) -> str:
    if _SECRET_KEY.fullmatch(key):
        return f"a profile holds no key and names no variable; {parsers.KEY_FIX}"
    for option in OPTIONS:
        if option.key == key:
            return f"this key belongs {option.section.value}; move it there"
    return f"unknown key; {suggestion(key, known, _SYNONYMS)}"


def _key_text(path: KeyPath) -> str:
    """("stage", 1, "mix", "chat") reads "stage 2, mix.chat"."""
    text = ""
    for key in path:
        if isinstance(key, int):
            text += f" {key + 1}, "
        else:
            text += f".{plain(key, 40)}"
    return text.replace(", .", ", ").removeprefix(".").removesuffix(", ")
