"""Says what a profile or recording would send, and where, since it may have come from someone else."""

import shlex
import sys
from collections.abc import Sequence
from urllib.parse import urlsplit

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


def confirm_sending(profile: Profile, routes: Sequence[Route], flags: Flags) -> None:
    """Before any request. With no route, the load goes to the simulator. Raises InputError without consent."""
    files = dict.fromkeys(files_named(profile))
    chose_address = routes and not flags.urls
    chose_files = any(not _typed(option, flags) for option, _ in files)
    chose_insecure = profile.target.insecure and "--insecure" not in flags.given
    if flags.source is None or not (chose_address or chose_files or chose_insecure):
        return
    lines = [("server", route.endpoint.shown) for route in routes] or [("server", "the simulator, on this machine")]
    lines += [(option.key, path) for option, path in files]
    if profile.trace or any(kind.dataset for kind in profile.classes):
        lines.append(("images", "any image files that its rows name"))
    if routes:
        lines.append(("API key", _credentials(routes, flags)))
    if profile.target.insecure:
        lines.append(("insecure", "the server's certificate is not checked"))
    tell_user(f"{plain(str(flags.source))} sets up this run:\n")
    for label, value in lines:
        tell_user(f"  {label:9} {plain(value, _LONGEST_SHOWN)}\n")
    remote = [route for route in routes if not is_loopback(urlsplit(route.endpoint.url).hostname or "")]
    if not remote:
        return
    to_type = _addresses_as_typed(routes) if chose_address else []
    to_type += _trust_flags(profile, remote, flags)
    if to_type:
        _ask(remote, to_type)


def _typed(option: Option, flags: Flags) -> bool:
    return option.flag is not None and option.flag.name in flags.given


def _credentials(routes: Sequence[Route], flags: Flags) -> str:
    source = next(filter(None, (route.endpoint.key_source for route in routes)), None)
    text = f"from {source}" if source else "none"
    if "--header" in flags.given:
        text += "; the headers of --header are sent too"
    return text


def _addresses_as_typed(routes: Sequence[Route]) -> list[str]:
    addresses = [shlex.quote(route.endpoint.shown) for route in routes]
    return addresses if len(addresses) > 1 else ["--url", *addresses]


def _trust_flags(profile: Profile, remote: Sequence[Route], flags: Flags) -> list[str]:
    """Whoever decides which certificates are trusted can pose as the server, and be handed the key."""
    to_type = []
    in_classes = any(kind.headers for kind in profile.classes)
    if any(route.endpoint.url.startswith("https") and (route.endpoint.secrets or in_classes) for route in remote):
        if profile.target.insecure and "--insecure" not in flags.given:
            to_type.append("--insecure")
        if profile.target.ca_cert and "--ca-cert" not in flags.given:
            to_type.append(f"--ca-cert {shlex.quote(profile.target.ca_cert)}")
    return to_type


def _ask(remote: Sequence[Route], to_type: list[str]) -> None:
    allowing = f"add {plain(' '.join(to_type), _LONGEST_SHOWN)} to the command"
    if not can_ask():
        raise InputError(
            f"Nothing was sent, since a file chose this and there is no terminal to ask on. To allow it, {allowing}."
        )
    tell_user(f"Send this to {', '.join(urlsplit(route.endpoint.url).netloc for route in remote)}? [y/N] ")
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        raise InputError(f"Nothing was sent. To skip the question, {allowing}.")
