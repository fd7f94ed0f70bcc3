"""Measures what the workload's images cost on the idle server, in prompt tokens and in TTFT.

A request's own prefill time is later looked up by its prompt tokens. So prompts are timed with their images, and
those timings replace the text-only ones at the lengths where requests have images. Otherwise the vision encoder's
time would look like a wait in a queue.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from phasescope.client.http.single_request import SingleRequestClient, TimedReply
from phasescope.display import counted, milliseconds
from phasescope.events import IdleTimings
from phasescope.preflight.idle import CLASSES_TIMED, CONTEXT_SHARE, LONGER_BY, OnProgress
from phasescope.profile.model import Profile, RequestClass
from phasescope.wire.faults import Fault
from phasescope.workload.images import ImageMaker
from phasescope.workload.lengths import quantile, typical
from phasescope.workload.text import MIN_WORDS, Calibration, ImageSize

_ANSWER_TOKENS = 4

Timing = tuple[int, float]  # uncached prompt tokens, and TTFT in ms


class ImagesRefused(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass
class ImageCosts:
    tokens: dict[ImageSize, float] = field(default_factory=dict)  # of one image
    timings: list[Timing] = field(default_factory=list)  # of prompts with images
    shortest: Timing | None = None  # the heaviest class's images with next to no text
    notes: list[str] = field(default_factory=list)


async def time_images(
    client: SingleRequestClient, profile: Profile, idle: IdleTimings | None, counts: Calibration, progress: OnProgress
) -> ImageCosts:
    costs = ImageCosts()
    with_images = sorted((kind for kind in profile.classes if kind.images), key=lambda kind: -kind.weight)
    for kind in with_images[:CLASSES_TIMED]:
        await _time_class(client, kind, idle, counts, progress, costs)
    return costs


async def _time_class(
    client: SingleRequestClient,
    kind: RequestClass,
    idle: IdleTimings | None,
    calibration: Calibration,
    progress: OnProgress,
    costs: ImageCosts,
) -> None:
    maker = ImageMaker(kind.image_size)
    images = "{} of {}x{}".format(counted(kind.images, "image"), *kind.image_size)
    progress(f"timing {images}")

    async def send(words: int) -> TimedReply:
        return await client.call(client.text(words), _ANSWER_TOKENS, image_urls=maker.urls(kind.images))

    first = await send(MIN_WORDS)  # it pays for the encoder's cold start, so its time is not used
    if first.fault and first.fault.kind != "empty":
        raise ImagesRefused(first.fault)
    if first.usage.input_tokens:
        image_tokens = max(0, first.usage.input_tokens - calibration.tokens(MIN_WORDS))
        costs.tokens[kind.image_size] = image_tokens / kind.images
    else:
        image_tokens = round(kind.images * calibration.tokens_per_image(kind.image_size))

    timings = []
    for words in _text_lengths(kind, idle, calibration, image_tokens):
        reply = await send(words)
        if reply.times_us:
            expected_tokens = calibration.tokens(words) + image_tokens
            timings.append((reply.uncached_tokens if reply.usage.input_tokens else expected_tokens, reply.ttft_ms))
    costs.timings += timings
    if timings and idle:
        costs.shortest = costs.shortest or timings[0]
        added = milliseconds(max(0, timings[0][1] - idle.floor_ms))
        tokens = f"{image_tokens:,}" if first.usage.input_tokens else f"an estimated {image_tokens:,}"
        costs.notes.append(f"Sending {images} adds {tokens} prompt tokens and {added} of TTFT.")


def _text_lengths(
    kind: RequestClass, idle: IdleTimings | None, calibration: Calibration, image_tokens: int
) -> list[int]:
    """In words: the least, and the class's usual length as far as time and the context allow."""
    tokens = typical(kind.input_tokens)
    if idle and idle.prefill:
        tokens = min(tokens, idle.prefill[-1][0])  # the longest text that there was time for
    if calibration.context_tokens:
        tokens = min(tokens, int(CONTEXT_SHARE * calibration.context_tokens) - image_tokens)
    words = calibration.words(tokens)
    if words <= MIN_WORDS:
        return [MIN_WORDS]
    return [MIN_WORDS, words]


def with_images_timed(idle: IdleTimings, costs: ImageCosts, profile: Profile) -> IdleTimings:
    """Text-only timings stay where a class without images needs them. Longer ones get the images' cost added."""
    if costs.shortest is None:
        return idle
    image_tokens = costs.shortest[0] - idle.floor_tokens
    image_ms = max(0, costs.shortest[1] - idle.floor_ms)
    text_only = [quantile(kind.input_tokens, 0.95) for kind in profile.classes if not kind.images]
    text_only_up_to = LONGER_BY * max(text_only, default=0)
    shortest_timed = min(costs.timings)[0]
    longest_timed = max(costs.timings)[0]
    prefill = list(costs.timings)
    for tokens, ttft_ms in idle.prefill:
        if tokens <= text_only_up_to or (text_only and tokens < shortest_timed):
            prefill.append((tokens, ttft_ms))
        elif tokens + image_tokens > LONGER_BY * longest_timed:
            prefill.append((tokens + image_tokens, ttft_ms + image_ms))
    return replace(idle, prefill=tuple(sorted(prefill)))
