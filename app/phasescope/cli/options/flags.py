"""A command line as one typed value.

Flags that are profile keys come from the table in profile/options.py. The others are listed here, and each has a
field of its name in `Flags`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from phasescope.analysis.figures.capacity import Sizing
from phasescope.cli.options.click_options import OUTPUT_HEADING, Decorator, click_option, combined, parameter_name
from phasescope.cli.options.server_settings import Settings, server_settings
from phasescope.profile import parsers, values
from phasescope.profile.model import Profile, Setting, Slo
from phasescope.profile.options import BY_HELP_HEADING, OPTIONS, Flag, Option, Section, files_named
from phasescope.servers.simulator import MAX_POOL

MAX_WORKERS = 1024
DEFAULT_BUDGET_S = 3600
DEFAULT_START_TIMEOUT_S = 1200  # a large model takes minutes to load and compile

_MOST_WANTED_USERS = 10**9


ModelFields = Mapping[str, Any]  # parsed values by the name of their field in a struct of profile/model.py


@dataclass(frozen=True)
class LoadFlags:
    """The flags of Section.STAGE, which make new stages or change the length of each."""

    concurrency: tuple[int, ...] = ()
    users: tuple[int, ...] = ()
    rate: tuple[float, ...] = ()
    speed: float | None = None
    duration_s: float | None = None
    requests: int | None = None


@dataclass(frozen=True)
class Flags:
    given: tuple[str, ...] = ()  # the names of the flags that were typed, such as "--dataset"
    source: Path | None = None  # from the arguments: a profile, or a recording whose load is sent again
    urls: tuple[str, ...] = ()  # from --url and the arguments

    top: ModelFields = field(default_factory=dict)
    target: ModelFields = field(default_factory=dict, repr=False)
    every_class: ModelFields = field(default_factory=dict)
    load: LoadFlags = LoadFlags()
    attainment: float | None = None

    by: str | None = None
    max: float | None = None
    wanted: Setting | None = None  # --for
    price: float | None = None
    set: tuple[Settings, ...] = ()
    split: int | None = None
    save_model: str | None = None
    against: str | None = None
    like: tuple[str, ...] = ()
    replicas: int | None = None
    prefill_workers: int | None = None
    routing: str | None = None
    serve: str | None = field(default=None, repr=False)
    tries: tuple[str, ...] = field(default=(), repr=False)  # --try
    budget: float = DEFAULT_BUDGET_S
    start_timeout: float = DEFAULT_START_TIMEOUT_S
    slo: Slo | None = None
    goodput: tuple[Slo, ...] = ()
    api_key: str | None = field(default=None, repr=False)
    metrics: tuple[str, ...] = ()
    gpu_metrics: tuple[str, ...] = ()
    idle_only: bool = False
    no_preflight: bool = False
    workers: int | None = None
    ray: str | None = None
    json: str | None = None
    csv: str | None = None
    html: str | None = None
    vllm_json: str | None = None
    record: str | None = None
    no_record: bool = False
    save_profile: str | None = None
    baseline: str | None = None
    label: str = ""
    headless: bool = False
    ascii: bool = False
    theme: str | None = None

    @property
    def outputs(self) -> dict[str, str | None]:
        """By flag, the files to write as they were typed. "-" is standard output."""
        names = ("json", "csv", "html", "vllm_json", "record", "save_profile", "save_model")
        return {_flag_name(name): getattr(self, name) for name in names}

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.wanted, self.price)

    def inputs(self, profile: Profile) -> list[Path]:
        """The files that no output may overwrite."""
        return [*(Path(path) for _, path in files_named(profile)), *filter(None, [self.source])]


def flags_from(parsed: Mapping[str, Any]) -> Flags:
    """From click's parameters, which go no further than this."""
    given = {name: value for name, value in parsed.items() if _was_given(value)}
    names = tuple(map(_flag_name, given))
    for keyword, name in (("for", "wanted"), ("try", "tries")):
        if keyword in given:
            given[name] = given.pop(keyword)
    if "url" in given:
        given["urls"] = (given.pop("url"),)
    by_section: dict[Section, dict[str, Any]] = {section: {} for section in Section}
    for option in OPTIONS:
        if option.flag and parameter_name(option.flag) in given:
            by_section[option.section][option.field] = given.pop(parameter_name(option.flag))
    return Flags(
        given=names,
        top=by_section[Section.TOP],
        target=by_section[Section.TARGET],
        every_class=by_section[Section.CLASS],
        load=LoadFlags(**by_section[Section.STAGE]),
        **by_section[Section.SLO],
        **given,
    )


def _flag_name(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def _was_given(value: object) -> bool:
    return value is not None and value is not False and value != ()


def _slo(typed: str) -> Slo:
    if typed.strip().lower() in ("off", "none"):
        return Slo()
    return values.slo_limits(typed)


def _workers(typed: str) -> int | None:
    if typed.strip().lower() == "auto":
        return None
    return values.whole(typed, 1, MAX_WORKERS, " workers", "write auto, or a number such as 4")


def _wanted_load(typed: str) -> Setting:
    found = re.fullmatch(r"(.+?) *(users?|(?:req|requests?)? */ *s|rps)", typed.strip().lower())
    if not found:
        raise ValueError("write the load with its unit, such as 200users or 50/s")
    if found[2].startswith("user"):
        return Setting(values.whole(found[1], 1, _MOST_WANTED_USERS, " users", "write a load such as 200users"))
    return Setting(rate=values.rate(found[1]))


def _price(typed: str) -> float:
    return values.positive_number(typed.strip().lstrip("$€£").removesuffix("/h"))


def _absolute_path(typed: str) -> str:
    return parsers.storable_path(os.path.realpath(parsers.typed_path(typed)))


def _flags_of(options: Iterable[Option]) -> list[Flag]:
    flags = []
    for option in options:
        if option.flag:
            parse = _absolute_path if option.is_path else option.parse
            flags.append(replace(option.flag, parse=option.flag.parse or parse))
    return flags


def output_path(typed: str) -> str:
    """Checked, but kept as typed: "-" and a closing slash mean something."""
    parsers.typed_path(typed)
    return typed


def output_flag(name: str, what: str) -> Flag:
    return Flag(f"--{name}", "FILE", f"Write {what}; - is standard output.", output_path)


# fmt: off
_BY = Flag("--by", "WHAT", "What to vary: concurrency (default) or rate.",
           partial(parsers.choice, ("concurrency", "rate")))
_SIZING = (
    Flag("--for", "LOAD", "Give the replicas that this load needs, such as 200users or 50/s.", _wanted_load),
    Flag("--price", "P", "What one replica costs for an hour. Gives the cost of a million tokens.", _price),
)
SEARCH = (_BY, Flag("--max", "N", "The highest load to try.", values.rate), *_SIZING)
_SPLIT = Flag("--split", "N", "Find how to divide N workers between prefill and decode, and whether that pays.",
              values.whole_from(2, MAX_POOL, " workers", "8"))
_MODEL = (
    Flag("--set", "KEY=VALUE,...",
         "Change batch_limit, chunk_tokens, cache_tokens, prefix_cache, replicas, prefill_workers, decode_workers or "
         "routing.", server_settings, repeats=True),
    Flag("--save-model", "FILE", "Write the fitted model as TOML, to use as a SOURCE later.", output_path),
    Flag("--against", "RUN", "Predict the levels of this later measurement, and show the errors.", str),
)
_TUNE = (
    Flag("--serve", "COMMAND", "Starts the server, with {port} and a {NAME} for each --try. No shell reads it.", str),
    Flag("--try", "NAME=A,B,...", "Values for {NAME}; the first is the starting point. Several multiply.", str,
         repeats=True),
    Flag("--budget", "T", "The most time for the whole experiment. Default 1h.", values.positive_duration_s),
    Flag("--start-timeout", "T",
         "Give up on a server that does not answer for this long. Default 20m, or less if the budget is short.",
         values.positive_duration_s),
)
_TUNE_FOLDER = Flag("--record", "FOLDER", "Where to record the trials. Default: a new folder in runs/.", output_path)
LIKE = Flag("--like", "SOURCE", "Simulate your own server, from its measurements or a saved model.", str, repeats=True)
FLEET = (
    Flag("--replicas --decode-workers", "N", "Workers behind a router. Beside prefill workers, they only decode.",
         values.whole_from(1, MAX_POOL, " workers", "4")),
    Flag("--prefill-workers", "N", "Workers that compute the prompts for the replicas.",
         values.whole_from(0, MAX_POOL, " workers", "2")),
    Flag("--routing", "HOW", "round_robin (default), random, least_loaded or cache_aware.", parsers.routing),
)
SEARCH_LIKE = replace(LIKE, help="Start at the limit that these measurements, or this saved model, predict.")
_LIMITS = Flag(
    "--slo", "LIMITS",
    "Such as ttft=500ms,tpot=50ms,errors=1%; also first_answer, e2e, itl and stall. `off` drops a profile's.", _slo)
_GOODPUT = Flag("--goodput", "LIMITS", "", values.goodput_limits, repeats=True)
OTHER_SLO = (
    replace(_LIMITS, help="Judge the run by these limits, in place of its own."), *_flags_of(BY_HELP_HEADING["SLO"]))
SERVER = (
    *_flags_of(BY_HELP_HEADING["Server"]),
    Flag("--api-key", "KEY", "The API key. It is safer in PHASESCOPE_API_KEY, where `ps` does not show it.", str),
)
_PREFLIGHT_AND_METRICS = (
    Flag("--metrics", "URL|off", "The server's Prometheus endpoint. Repeat it for replicas.", parsers.text,
         repeats=True),
    Flag("--gpu-metrics", "URL", "A DCGM or AMD exporter, for watts and tokens for each joule. Repeat it for nodes.",
         parsers.text, repeats=True),
    Flag("--no-preflight", None, "Skip the calibration requests, and send only the API's standard fields."),
)
_SCALE = (
    Flag("--workers", "N|auto", "Processes that send the load. The default, auto, adds them as needed.", _workers),
    Flag("--ray", "ADDRESS", "Run the workers on this Ray cluster.", parsers.line),
)
RECORD = (
    Flag("--record", "FILE", "Where to record the run. Default: a new file in runs/.", output_path),
    Flag("--no-record", None, "Do not record."),
)
_LABEL = Flag("--label", "NAME", "Name the run in tables and legends.", parsers.name)
_RECORDING = (
    *RECORD,
    _LABEL,
    Flag("--save-profile", "FILE", "Write the run as a profile, with a stage for each load level.", output_path),
)
JSON = output_flag("json", "the summary as JSON")
CSV = output_flag("csv", "a row for each request")
HTML = output_flag("html", "a self-contained page with charts")
IDLE_ONLY = Flag("--idle-only", None, "Only time the idle server. Nothing is recorded.")
HEADLESS = Flag("--headless", None, "No dashboard: print progress on standard error, then the summary table.")
ASCII = Flag("--ascii", None, "Draw without Unicode.")
ASCII_TABLE = replace(ASCII, help="Keep the table to ASCII.")
_DISPLAY = (HEADLESS, ASCII, Flag("--theme", "NAME", "dark or light.", partial(parsers.choice, ("dark", "light"))))
SCREEN = (
    Flag("--baseline", "RUN.db", "Show an earlier recording, or another tool's result, beside this run.", str),
    *_DISPLAY,
)
# fmt: on


def under(heading: str, *flags: Flag) -> Decorator:
    """Adds flags to a command, under one heading of its help."""
    return combined(click_option(flag, heading) for flag in flags)


_LOAD = _flags_of(BY_HELP_HEADING["Load"])
_workload_flags = under("Workload", *_flags_of(BY_HELP_HEADING["Workload"]))
_slo_flags = under("SLO", _LIMITS, _GOODPUT, *_flags_of(BY_HELP_HEADING["SLO"]))
_sending_flags = combined(
    [
        under("Load", *_LOAD),
        _workload_flags,
        _slo_flags,
        under("Server", *SERVER, *_PREFLIGHT_AND_METRICS),
        under("Scale", *_SCALE),
    ]
)

run_flags = combined([_sending_flags, under(OUTPUT_HEADING, JSON, CSV, HTML, *_RECORDING, *SCREEN)])

_CAPTURE_DURATION = Flag("--duration -d", "T", "End after this long, such as 4h.", values.positive_duration_s)
_ADD_NOTHING_TO_A_REQUEST = ("--ca-cert", "--insecure", "--metrics", "--gpu-metrics")

capture_flags = combined(
    [
        under("Capture", _CAPTURE_DURATION),
        _slo_flags,
        under(
            "Server", *(flag for flag in (*SERVER, *_PREFLIGHT_AND_METRICS) if flag.name in _ADD_NOTHING_TO_A_REQUEST)
        ),
        under(OUTPUT_HEADING, JSON, CSV, HTML, *RECORD, _LABEL, *_DISPLAY),
    ]
)

tune_flags = combined(
    [
        under("Experiment", *_TUNE),
        under("Search", *SEARCH),
        _sending_flags,
        under(OUTPUT_HEADING, JSON, HTML, _TUNE_FOLDER, *_DISPLAY),
    ]
)

predict_flags = combined(
    [
        under("Model", *_MODEL),
        under("Capacity", _BY, *_SIZING, _SPLIT),
        under("Load", *(flag for flag in _LOAD if flag.name != "--repeat")),
        _workload_flags,
        _slo_flags,
        under(OUTPUT_HEADING, JSON, HTML, replace(HEADLESS, help=""), ASCII),
    ]
)
