"""What turns the dial when the operator does not: a profile's stages, or a sweep."""

from collections.abc import Awaitable, Callable

from phasescope.analysis.live.curve import KNEE_GAIN
from phasescope.profile.model import Setting, Stage
from phasescope.session.controller import LoadController, RunOver
from phasescope.session.dial import doubled

Pilot = Callable[[LoadController], Awaitable[None]]

_REQUESTS_A_LEVEL = 6  # one after the other, for each user
_SHORTEST_LEVEL_S, _LONGEST_LEVEL_S = 8, 180


async def follow_stages(controller: LoadController) -> None:
    stages = controller.plan.setup.profile.stages
    await warm_up(controller, stages[0].setting)
    for number, stage in enumerate(stages, 1):
        bounded = stage.duration_s is not None or stage.requests is not None
        controller.pilot = f"stage {number} of {len(stages)}" if bounded else None
        await controller.hold(stage)


async def warm_up(controller: LoadController, setting: Setting) -> None:
    if warmup_s := controller.plan.setup.profile.warmup_s:
        controller.pilot = "warm-up"
        try:
            await controller.hold(Stage(setting, warmup_s), warmup=True)
        except RunOver:
            controller.warn(
                "all_warmup", "The trace ended during the warm-up, so nothing was measured. Shorten --warmup."
            )
            raise


def level_length_s(controller: LoadController) -> float:
    """Long enough to settle and be measured, however slow the server."""
    return round(
        min(max(_REQUESTS_A_LEVEL * (controller.typical_request_s() or 0), _SHORTEST_LEVEL_S), _LONGEST_LEVEL_S)
    )


async def sweep(controller: LoadController, setting: Setting) -> None:
    """Doubles the load until that buys little, then leaves the dial there."""
    controller.pilot, before = "sweep", None
    while True:
        await controller.hold(Stage(setting, level_length_s(controller)))
        throughput = (await controller.latest_level()).throughput.output_tok_s or 0
        if (before is not None and throughput <= (1 + KNEE_GAIN) * before) or doubled(setting) == setting:
            break
        setting, before = doubled(setting), throughput
    await hand_over(controller, setting)


async def hand_over(controller: LoadController, setting: Setting) -> None:
    controller.pilot = None
    await controller.hold(Stage(setting), by_hand=True)
