"""Turns a row of the table of options into a click option, and shows the options under headings."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from phasescope.profile import parsers
from phasescope.profile.options import Flag

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

OUTPUT_HEADING = "Output and screen"
UNSET_VARIABLE = "If it comes from a variable, check that the variable is set."

# An empty key says "send none", even where the environment holds one. A server that needs one then refuses.
_MAY_BE_EMPTY = ("--api-key",)
# Scripts pass these from variables that may be unset. Leaving one out changes neither the load nor a gate.
_EMPTY_IS_ABSENT = (
    "--url",
    "--model",
    "--ca-cert",
    "--ray",
    "--baseline",
    "--record",
    "--save-profile",
    "--json",
    "--csv",
    "--html",
)


class CommandWithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        by_heading: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and isinstance(parameter, click.Option):
                heading = parameter.heading if isinstance(parameter, _ClickOption) else OUTPUT_HEADING
                by_heading.setdefault(heading, []).append(record)
        for heading, records in by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class _ClickOption(click.Option):
    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        if not self.help:
            return None
        names = [name for name in self.opts if len(name) == len("-c")] + self.opts[:1]
        return f"{', '.join(names)} {self.metavar or ''}".strip(), self.help

    def get_error_hint(self, ctx: click.Context | None) -> str:
        return self.opts[0]


class _ParsedValue(click.ParamType[Any]):
    name = "value"

    def __init__(self, flag: Flag) -> None:
        self._flag = flag

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # An unset variable leaves an empty value if it was quoted, and no value at all if it was not.
        if not value and self._flag.name in _EMPTY_IS_ABSENT:
            return None
        if not value.strip() and self._flag.name not in _MAY_BE_EMPTY:
            self.fail(f"it is empty. {UNSET_VARIABLE}", param, ctx)
        if ctx and _is_flag(value, ctx.command):
            self.fail(f"the value is missing, since another flag follows it. {UNSET_VARIABLE}", param, ctx)
        try:
            return (self._flag.parse or str)(value)
        except ValueError as fault:
            self.fail(str(fault), param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        parse = self._flag.parse
        if isinstance(parse, partial) and parse.func is parsers.choice:
            return click.Choice(parse.args[0]).shell_complete(ctx, param, incomplete)
        if self._flag.metavar in ("FILE", "RUN.db"):
            return click.Path().shell_complete(ctx, param, incomplete)
        return []


def _is_flag(word: str, command: click.Command) -> bool:
    name = word.partition("=")[0]
    return name.startswith("-") and any(name in parameter.opts for parameter in command.params)


def parameter_name(flag: Flag) -> str:
    return flag.name.removeprefix("--").replace("-", "_")


def click_option(flag: Flag, heading: str = OUTPUT_HEADING) -> Decorator:
    kind: dict[str, Any] = {"is_flag": True}
    if flag.metavar:
        kind = {"type": _ParsedValue(flag), "metavar": flag.metavar, "multiple": flag.repeats}
    names = [*flag.names.split(), parameter_name(flag)]
    return click.option(*names, cls=_ClickOption, heading=heading, help=flag.help, **kind)


def combined(decorators: Iterable[Decorator]) -> Decorator:
    innermost_first = list(decorators)[::-1]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in innermost_first:
            command = decorator(command)
        return command

    return decorate
