"""Refuses measurements that cannot carry a model, and says what is missing."""

from phasescope.errors import InputError
from phasescope.prediction.observed import Observations
from phasescope.wire.vendors import vendor_of

_PROBE = "`phasescope probe URL` measures all that a prediction needs."
_BATCH_SPAN = 1.5  # the batches that were measured must differ by this factor, to show what a stream costs


def check_sufficient(observations: Observations) -> None:
    names = " and ".join(observations.sources)
    vendor = vendor_of(observations.identity.host or "")
    if vendor:
        raise InputError(
            f"{names} measured {vendor}'s hosted API. Its speed depends on other customers' load and on its rate "
            "limits, and a model of one server cannot predict either. Measure the load that you need with `run`."
        )
    levels = observations.levels
    if not levels:
        raise InputError(
            f"There is too little to fit in {names}: no level has a few finished requests, their lengths, and a TPOT "
            f"or a throughput, with few failures and no replica that came or went. {_PROBE}"
        )
    if not observations.lone_requests and not any(level.timings.ttft_ms for level in levels):
        raise InputError(f"There is no TTFT in {names}, so nothing shows what a prompt costs. {_PROBE}")
    batches = [max(1, level.streams) for level in levels]
    batches += [group.streams for level in levels for group in level.steps]
    if max(batches) < _BATCH_SPAN * min(batches):
        size = f"about {max(batches):.0f} at a time"
        raise InputError(
            f"There is too little to fit in {names}: requests ran {size} throughout, so nothing shows what one more "
            f"stream costs. Add a level with several times as many users, or as few. {_PROBE}"
        )
    if observations.config.separate_workers:  # where the workers are named, the config has their number in its place
        raise InputError(
            f"In {names}, prompts take time but do not slow the other streams, as with separate prefill workers. "
            "Nothing shows how many there are. Measure through a router that names them in its replies, or probe a "
            "worker that does both and give --set prefill_workers=N,decode_workers=M."
        )
