"""The words of a command line that are not flags: profiles, recordings and addresses."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from phasescope.cli.options.click_options import UNSET_VARIABLE, Decorator
from phasescope.cli.options.flags import Flags
from phasescope.cli.output.streams import is_database, path_of, tell_user
from phasescope.errors import InputError
from phasescope.profile import values
from phasescope.profile.bundled import bundled_folder, bundled_names, bundled_path
from phasescope.profile.model import Profile
from phasescope.profile.spelling import suggestion

RUNS = Path("runs")

_LAST = "last"
_PLAINLY_AN_ADDRESS = re.compile(r"://|:[0-9]+(/|\?|$)")
_RECORDING_ENDINGS = (".db", ".sqlite", ".sqlite3")


def with_arguments(flags: Flags, words: Sequence[str]) -> Flags:
    """They may be typed in any order."""
    files: list[Path] = []
    urls = list(flags.urls)
    goodput = list(flags.goodput)  # `--goodput ttft:500 tpot:50` is typed as several words
    for word in words:
        _refuse_empty(word)
        if flags.goodput and _is_goodput(word):
            goodput.append(values.goodput_limits(word))
            continue
        file = _file_named(word)
        if file:
            files.append(file)
        else:
            urls.append(word)
    if len(files) > 1:
        raise InputError(f"Give one profile or recording, not both {files[0]} and {files[1]}.")
    if len(urls) > 1:
        for word in urls:
            refuse_misspelt_profile(word)
            if not _PLAINLY_AN_ADDRESS.search(word):  # as after `--concurrency 1 2 4`
                raise InputError(
                    "An argument is neither a file nor an address with its port, such as gpu2:8000. "
                    "A flag takes several values with commas between them, and no spaces."
                )
    return replace(flags, source=next(iter(files), None), urls=tuple(urls), goodput=tuple(goodput))


def sort_sources(words: Sequence[str], flags: Flags, is_model: Callable[[Path], bool]) -> tuple[list[Path], Flags]:
    """For `predict`: a .toml file that is no saved model is the profile, as is a bundled profile's name."""
    sources = []
    others = []
    for word in words:
        path = recording_path(word)
        is_profile = path.suffix.lower() == ".toml" and not is_model(path)
        if is_profile or (not os.path.lexists(path) and (bundled_path(word) or (flags.goodput and _is_goodput(word)))):
            others.append(word)
        elif "://" in word or (not os.path.lexists(path) and re.search(r":\d+(/|$)", word)):
            raise InputError(
                "`predict` reads measurements, not a server. Run `phasescope probe URL`, then give `last`."
            )
        elif path not in sources:
            sources.append(path)
    if not sources:
        raise InputError(
            "Give something that was measured: a recording, another tool's result, a table of levels or a saved "
            "model. After `phasescope probe URL`, that is `last`."
        )
    return sources, with_arguments(flags, others)


def refuse_misspelt_profile(word: str) -> None:
    """For a word that cannot be the address."""
    if word.isalpha() and word != "localhost":
        raise InputError(f"{word!r} is neither a file nor a bundled profile; {suggestion(word, bundled_names())}")


def load_profile(path: Path | None) -> Profile:
    if path is None:
        return Profile()
    if path.suffix.lower() in _RECORDING_ENDINGS or is_database(path):
        from phasescope.analysis.as_run import profile_as_run
        from phasescope.sources.results import read_fold

        return profile_as_run(read_fold(path))
    from phasescope.profile.read import read_profile

    return read_profile(path, tell_user)


def recording_path(typed: str | Path) -> Path:
    """The file of that name; else the newest in runs/ for `last`; else the bundled recording of that name."""
    _refuse_empty(str(typed))
    path = path_of(typed)
    if str(typed) != path.stem or path.is_file():
        return path
    if path.name == _LAST:
        return _newest_recording()
    for bundled in bundled_folder().glob("*.db"):
        if bundled.stem == path.name:
            return bundled
    return path


def _newest_recording() -> Path:
    recordings = [path for path in RUNS.glob("*.db") if path.is_file()]
    if not recordings:
        raise InputError(f"`{_LAST}` is the newest recording in {RUNS}/, and there is none here. Give a file's name.")
    return max(recordings, key=lambda path: path.stat().st_mtime)


def _refuse_empty(word: str) -> None:
    if not word.strip():
        raise InputError(f"An argument is empty. {UNSET_VARIABLE}")


def _file_named(word: str) -> Path | None:
    if "://" in word:
        return None
    if word.lower().endswith((".toml", *_RECORDING_ENDINGS)) or os.path.isfile(word):  # noqa: PTH113 - never raises
        return path_of(word)
    if word == _LAST:
        return _newest_recording()
    return bundled_path(word)


def _is_goodput(word: str) -> bool:
    try:
        return bool(values.goodput_limits(word).limits())
    except ValueError:
        return False


def words_argument(metavar: str) -> Decorator:
    return click.argument("words", nargs=-1, metavar=metavar, shell_complete=_complete_profile)


def _complete_profile(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    return [name for name in bundled_names() if typed and name.startswith(typed)] or [CompletionItem(typed, "file")]
