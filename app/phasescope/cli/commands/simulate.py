"""The `simulate` command."""

import asyncio
import signal
from typing import Any

import click
from click.core import ParameterSource

from phasescope.cli.options.click_options import click_option, combined
from phasescope.cli.options.flags import FLEET, LIKE
from phasescope.cli.options.like import simulator_like
from phasescope.servers.config import MAX_BATCH_LIMIT, MIN_CACHE_TOKENS
from phasescope.servers.simulator import DEFAULTS, MAX_CACHE_TOKENS, with_switches
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.hardware import SERVED_COST
from phasescope.simulator.server import serving


@click.command(context_settings={"show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 picks a free one.")
@click.option("--chunked-prefill", is_flag=True, help="Compute long prompts in pieces, between tokens.")
@click.option("--separate-workers", is_flag=True, help="Give each replica a prefill worker.")
@click.option(
    "--batch-limit",
    type=click.IntRange(1, MAX_BATCH_LIMIT),
    default=DEFAULTS.batch_limit,
    metavar="N",
    help="Requests served at once.",
)
@click.option(
    "--cache-tokens",
    type=click.IntRange(MIN_CACHE_TOKENS, MAX_CACHE_TOKENS),
    default=DEFAULTS.cache_tokens,
    metavar="N",
    help="Size of the KV cache.",
)
@combined(click_option(flag) for flag in (*FLEET, LIKE))
@click.pass_context
def simulate(context: click.Context, /, port: int, like: tuple[str, ...], **flags: Any) -> None:
    """Serve the simulator alone, on loopback.

    The first line of output is its URL.
    """

    config = DEFAULTS
    cost = SERVED_COST
    if like:
        config, cost = simulator_like(like)
    typed = [name for name in flags if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    config = with_switches(config, {name: flags[name] for name in typed})

    async def serve_until_signal() -> int:
        loop = asyncio.get_running_loop()
        signals: asyncio.Queue[int] = asyncio.Queue()
        async with serving(Fleet(config, cost), port) as url:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda caught, _: loop.call_soon_threadsafe(signals.put_nowait, caught))
            click.echo(url)
            click.echo(f"SIMULATED server, with no real model. Try `phasescope run {url}`. Ctrl-C ends it.", err=True)
            return await signals.get()

    raise SystemExit(128 + asyncio.run(serve_until_signal()))
