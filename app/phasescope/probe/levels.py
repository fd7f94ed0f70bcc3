"""The probe's experiment under load: a few short levels that show every cost and limit that a prediction needs.

One level has long prompts. It shows what a prompt costs the other streams, whether it is chunked, and what context
costs. The others have short prompts and ever more users. They show what a stream costs, and the batch limit if there
is one within reach. Lengths and loads are sized to the server's speed, so that each level sees whole requests.
"""

from dataclasses import dataclass

from phasescope.analysis.figures.summary import Level
from phasescope.probe.phases import UNKNOWN_TOKEN_MS
from phasescope.profile.model import RequestClass, Setting, Stage
from phasescope.session.controller import LoadController
from phasescope.steps.idle import IdleCurve
from phasescope.workload.lengths import typical

MOST_USERS = 256

# A fast server shows its costs sooner, so it is spared the rest of the time.
_ENOUGH_STEPS = 5000
_ENOUGH_S = 60
_FIRST_USERS = 4
_MOST_LONG_USERS = 32
_LONG_SHARE = 0.3  # of the time, for the level with long prompts
_LEVEL_SHARE = 0.35  # the most for any other
# A level lasts for this many requests of each user, and for this many steps, as far as time allows.
_REQUESTS_EACH = 4
_FEWEST_REQUESTS_EACH = 2.5
_STEPS = 400
_SHORTEST_LEVEL_S = 1

# Mean lengths. Each class's own range is scaled to them.
_ANSWER_TOKENS = (16, 128)
_SHORT_PROMPT_TOKENS = (48, 256)
_LONG_PROMPT_TOKENS = (128, 4096)
_ANSWER_SHARE = 1 / 60  # of the time, for one answer on the idle server
_SHORT_PROMPT_STEPS = 2  # its prefill takes about as long as this many steps
_LONG_PROMPT_SHARE = 1 / 80
_PROMPT_CONTEXT_SHARE = 0.4  # the longest prompts are 1.6 times the mean
_ANSWER_CONTEXT_SHARE = 0.15
_UNKNOWN_CONTEXT_TOKENS = 4096
_FAILED_SHARE = 0.1


@dataclass(frozen=True)
class _Design:
    step_s: float
    short: Setting  # with one user
    long: Setting
    short_request_s: float  # on the idle server
    long_request_s: float  # under that level's load


async def load_the_batch(controller: LoadController, budget_s: float) -> None:
    """Stops early once requests queue for admission or fail, since more users would show nothing new."""
    budget_s = min(budget_s, max(_ENOUGH_S, _ENOUGH_STEPS * _step_s(controller)))
    design = _design(controller, budget_s)

    async def hold(setting: Setting, request_s: float, most_s: float) -> Level:
        controller.schedule_step = f"{setting.label()}{' with long prompts' * (setting is design.long)}"
        wanted_s = max(_REQUESTS_EACH * request_s, _STEPS * design.step_s, _SHORTEST_LEVEL_S)
        await controller.hold(Stage(setting, round(min(wanted_s, most_s), 2)))
        return controller.collector.latest_level()

    level = await hold(design.long, design.long_request_s, _LONG_SHARE * budget_s)
    users = 1
    request_s = design.short_request_s
    growth_s = request_s / _FIRST_USERS  # for each further user; a guess until it has been measured
    while users < MOST_USERS and not _fails(level):
        most_s = min(_LEVEL_SHARE * budget_s, budget_s - controller.pool.now_us() / 1e6)
        affordable = users + (most_s / _FEWEST_REQUESTS_EACH - request_s) / growth_s
        more = min(MOST_USERS, _FIRST_USERS * users, int(affordable))
        if more < 1.5 * users:
            return
        expected_s = request_s + (more - users) * growth_s
        level = await hold(design.short.at_load(more), expected_s, most_s)
        if _held_back(controller, level) or not (level.e2e_ms and level.e2e_ms.mean):
            return
        measured_s = level.e2e_ms.mean / 1000
        growth_s = max((measured_s - request_s) / (more - users), design.step_s / 100)
        request_s = measured_s
        users = more


def _held_back(controller: LoadController, level: Level) -> bool:
    batch_limit = controller.fold.steps.config_at(level.setting).batch_limit or MOST_USERS
    return level.setting.load > batch_limit or level.diagnosis.start.waits_for in ("batch_limit", "kv_cache")


def _fails(level: Level) -> bool:
    return (level.requests.failed or 0) > _FAILED_SHARE * (level.requests.sent or 0)


def _design(controller: LoadController, budget_s: float) -> _Design:
    info = controller.fold.info
    curve = controller.fold.curve
    context_tokens = info.context_tokens or _UNKNOWN_CONTEXT_TOKENS
    step_s = _step_s(controller)
    answer = min(_within(_ANSWER_TOKENS, _ANSWER_SHARE * budget_s / step_s), _ANSWER_CONTEXT_SHARE * context_tokens)

    def prompt_tokens(bounds: tuple[int, int], prefill_s: float) -> float:
        tokens = curve.tokens_within(1e6 * prefill_s) if curve else 0
        return min(_within(bounds, tokens), _PROMPT_CONTEXT_SHARE * context_tokens)

    short_tokens = prompt_tokens(_SHORT_PROMPT_TOKENS, _SHORT_PROMPT_STEPS * step_s)
    long_tokens = prompt_tokens(_LONG_PROMPT_TOKENS, _LONG_PROMPT_SHARE * budget_s)
    long_ttft_s = _ttft_s(curve, long_tokens)
    room_s = _LONG_SHARE * budget_s / _REQUESTS_EACH - answer * step_s
    long_users = int(_within((_FIRST_USERS, _MOST_LONG_USERS), room_s / long_ttft_s))
    return _Design(
        step_s=step_s,
        short=_setting(info.profile.classes[0], 1, short_tokens, answer),
        long=_setting(info.profile.classes[0], long_users, long_tokens, answer),
        short_request_s=_ttft_s(curve, short_tokens) + answer * step_s,
        long_request_s=long_users * long_ttft_s + answer * step_s,
    )


def _step_s(controller: LoadController) -> float:
    idle = controller.fold.info.idle
    return ((idle and idle.token_ms) or UNKNOWN_TOKEN_MS) / 1000


def _ttft_s(curve: IdleCurve | None, tokens: float) -> float:
    if curve is None:
        return UNKNOWN_TOKEN_MS / 1000
    return max(1e-6, curve.ttft_ms(tokens) / 1000)


def _setting(kind: RequestClass, users: int, prompt_tokens: float, answer_tokens: float) -> Setting:
    input_scale = float(f"{prompt_tokens / typical(kind.input_tokens):.2g}")
    output_scale = float(f"{answer_tokens / typical(kind.output_tokens):.2g}")
    return Setting(users, input_scale=input_scale, output_scale=output_scale)


def _within(bounds: tuple[int, int], value: float) -> float:
    return min(max(bounds[0], value), bounds[1])
