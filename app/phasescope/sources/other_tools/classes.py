"""From the lengths that a tool sent to a workload: a distribution for each level, and a class for each shape."""

from msgspec.structs import replace

from phasescope.analysis.figures.summary import Spread
from phasescope.profile.distributions import length_text
from phasescope.profile.model import MAX_TOKENS, Length, LogNormal, RequestClass, Uniform
from phasescope.sources.other_tools.result import ToolLevel, ToolResult

_CENTRED = 0.1  # of the range; a mean and a median this near its middle suggest a uniform distribution
_SAME_SHAPE = 1.25  # two samples of one dataset differ in mean length by less than this factor


def distribution_like(lengths: Spread | None) -> Length | None:
    if lengths is None or not lengths.mean:
        return None
    if lengths.min is None or lengths.max is None or not lengths.p50 or not lengths.p99:
        return _tokens(lengths.mean)
    width = lengths.max - lengths.min
    if width <= _CENTRED * lengths.mean:
        return _tokens(lengths.mean)
    middle = lengths.min + width / 2
    if max(abs(lengths.mean - middle), abs(lengths.p50 - middle)) <= _CENTRED * width:
        return Uniform(_tokens(lengths.min), _tokens(lengths.max))
    if lengths.mean <= lengths.p50:
        return _tokens(lengths.mean)
    return LogNormal(_tokens(lengths.p50), _tokens(lengths.p99))


def _tokens(length: float) -> int:
    return min(max(1, round(length)), MAX_TOKENS)


def add_classes(result: ToolResult) -> None:
    """Levels of different lengths must not be taken for one curve, so each then has a mix of its own class alone."""
    firsts: list[ToolLevel] = []  # the first level of each shape
    for level in result.levels:
        level.class_index = next((at for at, first in enumerate(firsts) if _same_shape(first, level)), len(firsts))
        if level.class_index == len(firsts):
            firsts.append(level)
    if len(firsts) == 1:
        result.classes = (_class_of(firsts[0], "default", weight=1),)
        return
    result.classes = tuple(_class_of(first, _name_of(first), weight=0) for first in firsts)
    for level in result.levels:
        level.setting = replace(level.setting, mix={result.classes[level.class_index].name: 1})


def _class_of(level: ToolLevel, name: str, weight: float) -> RequestClass:
    if level.asked_lengths:
        return RequestClass(name, weight, *level.asked_lengths)
    default = RequestClass()
    input_tokens = distribution_like(level.stated.input_length) or default.input_tokens
    output_tokens = distribution_like(level.stated.output_length) or default.output_tokens
    return RequestClass(name, weight, input_tokens, output_tokens)


def _mean_lengths(level: ToolLevel) -> list[float]:
    """Of the prompts and of the answers; 0 where the file does not say."""
    lengths = (level.stated.input_length, level.stated.output_length)
    return [(each and each.mean) or 0 for each in lengths]


def _same_shape(one: ToolLevel, other: ToolLevel) -> bool:
    if one.asked_lengths or other.asked_lengths:
        return one.asked_lengths == other.asked_lengths
    for pair in zip(_mean_lengths(one), _mean_lengths(other), strict=True):
        if min(pair) and max(pair) > _SAME_SHAPE * min(pair):
            return False
    return True


def _name_of(level: ToolLevel) -> str:
    if level.asked_lengths:
        prompt, answer = map(length_text, level.asked_lengths)
    else:
        prompt, answer = (f"{mean:.0f}" for mean in _mean_lengths(level))
    return f"{prompt} in, {answer} out"
