"""The `simulate` command."""

from typing import Any

import click
from click.core import ParameterSource

from phasescope.cli.click_flags import click_option
from phasescope.cli.flags import LIKE
from phasescope.simulator.switches import (
    DEFAULT_BATCH_LIMIT,
    DEFAULT_CACHE_TOKENS,
    MAX_BATCH_LIMIT,
    MAX_CACHE_TOKENS,
    MIN_CACHE_TOKENS,
    Switches,
)


@click.command(context_settings={"show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 picks a free one.")
@click.option("--chunked-prefill", is_flag=True, help="Compute long prompts in pieces, between tokens.")
@click.option("--separate-workers", is_flag=True, help="Compute prompts on a second worker.")
@click.option(
    "--batch-limit",
    type=click.IntRange(1, MAX_BATCH_LIMIT),
    default=DEFAULT_BATCH_LIMIT,
    metavar="N",
    help="Requests served at once.",
)
@click.option(
    "--cache-tokens",
    type=click.IntRange(MIN_CACHE_TOKENS, MAX_CACHE_TOKENS),
    default=DEFAULT_CACHE_TOKENS,
    metavar="N",
    help="Size of the KV cache.",
)
@click_option(LIKE)
@click.pass_context
def simulate(context: click.Context, /, port: int, like: tuple[str, ...], **flags: Any) -> None:
    """Serve the simulator alone, on loopback.

    The first line of output is its URL.
    """
    import asyncio
    import signal

    from msgspec.structs import replace

    from phasescope.simulator.hardware import SERVED_HARDWARE
    from phasescope.simulator.scheduler import Scheduler
    from phasescope.simulator.server import serving

    switches = Switches(**flags)
    hardware = SERVED_HARDWARE
    if like:
        from phasescope.cli.like import simulator_like

        switches, hardware = simulator_like(like)
        typed = [name for name in flags if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
        switches = replace(switches, **{name: flags[name] for name in typed})

    async def serve_until_signal() -> int:
        loop = asyncio.get_running_loop()
        signals: asyncio.Queue[int] = asyncio.Queue()
        async with serving(Scheduler(switches, hardware), port) as url:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda caught, _: loop.call_soon_threadsafe(signals.put_nowait, caught))
            click.echo(url)
            click.echo(f"SIMULATED server, with no real model. Try `phasescope run {url}`. Ctrl-C ends it.", err=True)
            return await signals.get()

    raise SystemExit(128 + asyncio.run(serve_until_signal()))
