"""Workloads and figures for tests of the model in virtual time."""

import random
from itertools import pairwise

from msgspec.structs import replace

from phasescope.servers.simulator import DEFAULTS
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.simulator.request import Request
from tests.virtual import closed_loop


def config(**settings):
    return replace(DEFAULTS, **settings)


def cost(**terms):
    return replace(LLAMA_70B, **terms)


def simulated(**settings):
    return Fleet(config(**settings), LLAMA_70B)


def uniform(prompts=(64, 256), answers=(32, 128), keys=()):
    """The demo's short chat, by default."""
    rng = random.Random(1)
    return lambda sent_s: Request(sent_s, rng.randint(*prompts), rng.randint(*answers), keys)


def load(users, until_s, new_request=None, extra=(), **switches):
    return closed_loop(simulated(**switches), users, new_request or uniform(), until_s, extra)


def gaps_s(requests):
    return [later - earlier for request in requests for earlier, later in pairwise(request.token_times_s)]


def ttfts_s(requests):
    return [request.ttft_s for request in requests if request.token_times_s]


def tokens_a_second(requests, start_s, end_s):
    return sum(start_s < at_s <= end_s for request in requests for at_s in request.token_times_s) / (end_s - start_s)
