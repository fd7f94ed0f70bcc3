"""The table of options: every key of a profile, with its parser and, if it has one, its flag and help.

The profile's reader and writer, the command line and `--help` all loop over this table. A new key of the top
level, [target] or [[class]] needs only a row here and a field in `model`. A key's field has the key's name, with `_s`
added for a duration. Flags that are no profile key are in cli/options/flags.py.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, get_args

from phasescope.profile import distributions, parsers, values
from phasescope.profile.model import API_NAMES, LIMIT_NAMES, MAX_REPEATS, MAX_TOKENS, Arrival, Profile, TimeUnit

Parser = Callable[[Any], Any]


class Section(Enum):
    """Where in a profile a key stands, in the words of the message about a key that strayed."""

    TOP = "at the top of the file, above the first heading"
    TARGET = "under [target]"
    SLO = "under [slo]"
    CLASS = "under a [[class]]"
    STAGE = "under a [[stage]]"
    SIMULATOR = "in a stage's simulator = { … }"
    LONG_PROMPT = "in a stage's long_prompts"


@dataclass(frozen=True)
class Flag:
    names: str  # the flag, then its aliases. Only a one-letter alias is listed; the others are other tools' names.
    metavar: str | None  # None for a switch
    help: str  # empty for a flag that is not listed
    parse: Parser | None = None  # where it is not the key's parser
    repeats: bool = False

    @property
    def name(self) -> str:
        return self.names.split()[0]


@dataclass(frozen=True)
class Option:
    section: Section
    key: str
    parse: Parser
    flag: Flag | None = None

    @property
    def field(self) -> str:
        if self.parse in (values.duration_s, values.positive_duration_s, distributions.pause):
            return f"{self.key}_s"
        return self.key

    @property
    def is_path(self) -> bool:
        return self.parse is parsers.path


def _list_of(parse: Parser, typed: str) -> tuple[Any, ...]:
    return tuple(parse(part.strip()) for part in typed.split(","))


def _rates(typed: str) -> tuple[float, ...]:
    if typed.strip().lower() == "inf":  # how other tools spell a closed loop
        return ()
    return _list_of(values.rate, typed)


def _one_load(parse: Parser, value: object) -> Any:
    if isinstance(value, list):
        raise ValueError("a stage has one load; for a sweep, write one [[stage]] for each value")
    return parse(value)


# fmt: off
_LOAD = (
    Option(Section.STAGE, "concurrency", partial(_one_load, values.users), Flag(
        "--concurrency -c --max-concurrency", "N[,N...]",
        "Concurrent users. A list is a sweep. With --rate or --trace, it caps the requests in flight.",
        partial(_list_of, values.users))),
    Option(Section.STAGE, "rate", partial(_one_load, values.rate), Flag(
        "--rate --request-rate", "R[,R...]", "Requests per second, in an open loop. A list is a sweep.", _rates)),
    Option(Section.TOP, "arrival", partial(parsers.choice, get_args(Arrival)), Flag(
        "--arrival --arrival-pattern", "KIND", "The arrival process: poisson (default), constant or gamma.")),
    Option(Section.TOP, "burstiness", values.positive_number, Flag(
        "--burstiness", "X", "The shape of gamma arrivals. Below 1 is burstier than Poisson.")),
    Option(Section.STAGE, "duration", values.positive_duration_s, Flag(
        "--duration -d --benchmark-duration", "T", "How long each load level runs, such as 30s or 5m.")),
    Option(Section.STAGE, "requests", values.count, Flag(
        "--requests -n --num-prompts --request-count --num-requests", "N",
        "Requests in each load level. The level ends when all have finished.")),
    Option(Section.TOP, "repeat", values.whole_from(1, MAX_REPEATS, " repeats", "3"), Flag(
        "--repeat", "N", "Send the load N times, and give each figure a confidence interval across the repeats.")),
    Option(Section.TOP, "warmup", values.duration_s, Flag(
        "--warmup", "T", "Send load for this long first, and leave it out of the results.")),
    Option(Section.TOP, "ramp", values.duration_s, Flag(
        "--ramp", "T", "Spread new users' first requests over this time.")),
    Option(Section.TOP, "seed", values.seed, Flag(
        "--seed --random-seed", "N", "Fix the lengths and arrival times. The prompt text is new in every run.")),
)

_WORKLOAD = (
    Option(Section.CLASS, "input_tokens", distributions.length, Flag(
        "--input-tokens --isl --random-input-len --input-len", "N",
        "Prompt length, or a range such as 100..2000. Default 64..256.")),
    Option(Section.CLASS, "output_tokens", distributions.length, Flag(
        "--output-tokens --osl --random-output-len --output-len", "N",
        "Output length, or a range. Default: a dataset row's own, or else 32..128.")),
    Option(Section.CLASS, "prefix_tokens", values.token_count, Flag(
        "--prefix-tokens", "N", "The length of a shared prefix, counted inside the prompt length.")),
    Option(Section.CLASS, "prefix_pool", values.count, Flag(
        "--prefix-pool", "N", "How many different prefixes there are.")),
    Option(Section.CLASS, "turns", distributions.length, Flag(
        "--turns", "N", "Turns in a conversation, or a range.")),
    Option(Section.CLASS, "think_time", distributions.pause, Flag(
        "--think-time", "T", "How long a user waits between requests, or a range such as 3s..9s.")),
    Option(Section.CLASS, "hang_up", values.share, Flag(
        "--hang-up", "SHARE", "The share of requests that the user cancels mid-answer, such as 10%.")),
    Option(Section.CLASS, "images", values.whole_from(0, 100, " images", "2"), Flag(
        "--images --image-batch-size", "N", "Generated images in each request. No two are the same.")),
    Option(Section.CLASS, "image_size", values.image_size, Flag(
        "--image-size", "WxH", "The width and height of those images. Default 512x512.")),
    Option(Section.CLASS, "dataset", parsers.path, Flag(
        "--dataset", "FILE", "Your own prompts: JSON Lines, JSON, CSV, Parquet or text, gzipped or not.")),
    Option(Section.CLASS, "dataset_column", parsers.line, Flag(
        "--dataset-column", "NAME", "The dataset's column or key that holds the prompt.", parsers.text)),
    Option(Section.TOP, "trace", parsers.path, Flag(
        "--trace", "FILE", "Real arrivals: Mooncake, aiperf, Bailian, Vidur, Azure, BurstGPT or a --csv export.")),
    Option(Section.STAGE, "users", partial(_one_load, values.users), Flag(
        "--users", "N[,N...]", "Play the trace's sessions as N users, with their pauses. A list is a sweep.",
        partial(_list_of, values.users))),
    Option(Section.TOP, "trace_time_unit", partial(parsers.choice, get_args(TimeUnit)), Flag(
        "--trace-time-unit", "UNIT", "The unit of the trace's timestamps: s, ms or us. Default: its format's.")),
    Option(Section.TOP, "trace_block_tokens", values.whole_from(1, MAX_TOKENS, " tokens", "16"), Flag(
        "--trace-block-tokens --isl-block-size", "N", "Tokens for each hash id. Default: found from the trace.")),
    Option(Section.TOP, "encoding", parsers.encoding, Flag(
        "--encoding", "NAME", "The encoding of the dataset or trace, such as cp1251. Default: detected.")),
    Option(Section.STAGE, "speed", partial(_one_load, values.positive_number), Flag(
        "--speed", "X", "Play the trace X times as fast.")),
)

_SLO = (
    *(Option(Section.SLO, name, partial(values.limit_ms, name)) for name in LIMIT_NAMES),
    Option(Section.SLO, "errors", values.error_share),
    Option(Section.SLO, "attainment", values.share, Flag(
        "--attainment", "SHARE", "The share of requests that must meet the SLO. Default 95%.")),
)

_SERVER = (
    Option(Section.TARGET, "url", parsers.addresses, Flag(
        "--url -u --base-url", "URL", "The server's address, in place of the argument.", parsers.text)),
    Option(Section.TARGET, "model", parsers.line_without_variables, Flag(
        "--model -m", "NAME", "The model to ask for. Default: the first that the server lists.", parsers.text)),
    Option(Section.TARGET, "api", partial(parsers.choice, API_NAMES), Flag(
        "--api", "API", f"{', '.join(API_NAMES)}. Default: the one that the URL's path names, or else chat.")),
    Option(Section.TARGET, "headers", parsers.headers, Flag(
        "--header -H", "'NAME: VALUE'", "A header for every request. May be repeated.",
        parsers.typed_header, repeats=True)),
    Option(Section.TARGET, "replica_header", parsers.header_name, Flag(
        "--replica-header", "NAME", "The reply header that names the replica. Default: those of common routers.")),
    Option(Section.TARGET, "session_header", parsers.header_name, Flag(
        "--session-header", "NAME", "Send an id for each conversation in this header, for a sticky router.")),
    Option(Section.TARGET, "extra_body", parsers.extra_body, Flag(
        "--extra-body", "JSON", "Fields to add to every request. A null removes a field.", parsers.json_object)),
    Option(Section.TARGET, "ca_cert", parsers.path, Flag(
        "--ca-cert", "FILE", "Also trust this private certificate authority.")),
    Option(Section.TARGET, "insecure", parsers.switch, Flag(
        "--insecure", None, "Do not check the server's certificate.")),
    Option(Section.TOP, "stall_timeout", values.positive_duration_s, Flag(
        "--stall-timeout", "T", "Fail a request that gets no output for this long. Default 5m.")),
)

_WITHOUT_FLAGS = (
    Option(Section.TOP, "description", parsers.text),
    Option(Section.CLASS, "name", parsers.name),
    Option(Section.CLASS, "weight", values.weight),
    Option(Section.CLASS, "turn_tokens", distributions.length),
    Option(Section.CLASS, "model", parsers.line_without_variables),
    Option(Section.CLASS, "headers", parsers.headers),
    Option(Section.CLASS, "extra_body", parsers.extra_body),
    Option(Section.STAGE, "input_scale", values.positive_number),
    Option(Section.STAGE, "output_scale", values.positive_number),
    Option(Section.STAGE, "paused", parsers.switch),
    Option(Section.SIMULATOR, "chunked_prefill", parsers.switch),
    Option(Section.SIMULATOR, "separate_workers", parsers.switch),
    # The simulator's own bounds. It is a layer above, so a test holds the two together.
    Option(Section.SIMULATOR, "batch_limit", values.whole_from(1, 100_000, " requests", "32")),
    Option(Section.SIMULATOR, "cache_tokens", values.whole_from(256, 2**24, " tokens", '"200k"')),
    Option(Section.SIMULATOR, "replicas", values.whole_from(1, 64, " workers", "4")),
    Option(Section.SIMULATOR, "prefill_workers", values.whole_from(0, 64, " workers", "2")),
    Option(Section.SIMULATOR, "routing", parsers.routing),
    Option(Section.SIMULATOR, "slow_replica", values.whole_from(0, 128, "", "1")),
    Option(Section.LONG_PROMPT, "after", values.duration_s),
    Option(Section.LONG_PROMPT, "input_tokens", values.whole_from(1, MAX_TOKENS, " tokens", '"8k"')),
)
# fmt: on

BY_HELP_HEADING = {"Load": _LOAD, "Workload": _WORKLOAD, "SLO": _SLO, "Server": _SERVER}
OPTIONS = (*_LOAD, *_WORKLOAD, *_SLO, *_SERVER, *_WITHOUT_FLAGS)


def options_in(section: Section) -> list[Option]:
    return [option for option in OPTIONS if option.section is section]


def files_named(profile: Profile) -> Iterator[tuple[Option, str]]:
    """Every local file that a run of this profile reads, with the option that names it."""
    holders: dict[Section, tuple[object, ...]] = {
        Section.TOP: (profile,),
        Section.TARGET: (profile.target,),
        Section.CLASS: profile.classes,
    }
    for option in OPTIONS:
        if not option.is_path:
            continue
        for holder in holders[option.section]:
            path = getattr(holder, option.field)
            if path:
                yield option, path
