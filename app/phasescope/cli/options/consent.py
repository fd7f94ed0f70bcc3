"""Says what a profile or recording would send, and where, since it may have come from someone else."""

import shlex
import sys
from urllib.parse import urlsplit

from phasescope.cli.options.arguments import Arguments
from phasescope.cli.options.flags import Flags
from phasescope.cli.output.progress import can_ask
from phasescope.cli.output.streams import tell_user
from phasescope.client.http.route import Route
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.profile.model import Profile
from phasescope.profile.options import Option, files_named
from phasescope.wire.address import is_loopback

_LONGEST_SHOWN = 5000  # characters. An address or a path is shown whole, since its end may be what matters.


def confirm_sending(profile: Profile, route: Route | None, arguments: Arguments, flags: Flags) -> None:
    """Before any request. With no route, the load goes to the simulator. Raises InputError without consent."""
    files = dict.fromkeys(files_named(profile))
    chose_address = route is not None and arguments.url is None
    chose_files = any(not _typed(option, flags) for option, _ in files)
    chose_insecure = profile.target.insecure and "--insecure" not in flags.given
    if arguments.source is None or not (chose_address or chose_files or chose_insecure):
        return
    lines = [("server", route.endpoint.shown if route else "the simulator, on this machine")]
    lines += [(option.key, path) for option, path in files]
    if profile.trace or any(kind.dataset for kind in profile.classes):
        lines.append(("images", "any image files that its rows name"))
    if route:
        lines.append(("API key", _credentials(route, flags)))
    if profile.target.insecure:
        lines.append(("insecure", "the server's certificate is not checked"))
    tell_user(f"{plain(str(arguments.source))} sets up this run:\n")
    for label, value in lines:
        tell_user(f"  {label:9} {plain(value, _LONGEST_SHOWN)}\n")
    if route and (to_type := _flags_to_type(profile, route, arguments, flags)):
        _ask(route, to_type)


def _typed(option: Option, flags: Flags) -> bool:
    return option.flag is not None and option.flag.name in flags.given


def _credentials(route: Route, flags: Flags) -> str:
    source = route.endpoint.key_source
    text = f"from {source}" if source else "none"
    if "--header" in flags.given:
        text += "; the headers of --header are sent too"
    return text


def _flags_to_type(profile: Profile, route: Route, arguments: Arguments, flags: Flags) -> list[str]:
    """The file's choices that could hand the user's key or files to a stranger, as the flags that would allow them."""
    url = urlsplit(route.endpoint.url)
    if is_loopback(url.hostname or ""):
        return []
    to_type = []
    if arguments.url is None:
        to_type.append(f"--url {shlex.quote(route.endpoint.shown)}")
    # Whoever decides which certificates are trusted can pose as the server.
    if url.scheme == "https" and route.endpoint.secrets:
        if profile.target.insecure and "--insecure" not in flags.given:
            to_type.append("--insecure")
        if profile.target.ca_cert and "--ca-cert" not in flags.given:
            to_type.append(f"--ca-cert {shlex.quote(profile.target.ca_cert)}")
    return to_type


def _ask(route: Route, to_type: list[str]) -> None:
    allowing = f"add {plain(' '.join(to_type), _LONGEST_SHOWN)} to the command"
    if not can_ask():
        raise InputError(
            f"Nothing was sent, since a file chose this and there is no terminal to ask on. To allow it, {allowing}."
        )
    tell_user(f"Send this to {urlsplit(route.endpoint.url).netloc}? [y/N] ")
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        raise InputError(f"Nothing was sent. To skip the question, {allowing}.")
