"""Names for levels: the load, and whatever else has been turned since the run began."""

from phasescope.display import plain
from phasescope.profile.model import Setting
from phasescope.servers.simulator import SLOW_REPLICA

_SWITCHES = {"chunked_prefill": "chunked", "separate_workers": "separate workers"}
_SIZES = {"batch_limit": "batch", "cache_tokens": "cache", "prefill_workers": "prefill workers"}


def level_label(setting: Setting, first: Setting) -> str:
    unturned = Setting(simulator=first.simulator)
    return ", ".join([setting.label(), *_differences(setting, unturned)])


def load_label(setting: Setting) -> str:
    """Short enough for a chart."""
    if setting.captured:
        return "live"
    if setting.rate is not None:
        return f"{setting.load:g}/s"
    if setting.speed is not None:
        return f"{setting.load:g}×"
    return f"{setting.load:g}"


def move_label(setting: Setting, previous: Setting | None) -> str:
    """What one move changed, short enough for a chart."""
    if previous is None or previous.paused or load_label(previous) != load_label(setting):
        return load_label(setting)
    differences = _differences(setting, previous)
    if differences:
        return differences[0]
    return "SLO" if setting.slo != previous.slo else load_label(setting)


def _differences(setting: Setting, other: Setting) -> list[str]:
    found = []
    if setting.input_scale != other.input_scale:
        found.append(f"prompts ×{setting.input_scale:g}")
    if setting.output_scale != other.output_scale:
        found.append(f"answers ×{setting.output_scale:g}")
    if setting.mix != other.mix and len(setting.mix) == 1:
        found += setting.mix
    elif setting.mix != other.mix:
        weights = ":".join(f"{weight:g}" for weight in setting.mix.values())
        found.append(f"mix {weights}".strip())
    for name, value in setting.simulator.items():
        if value == other.simulator.get(name):
            continue
        found.append(_switch_label(name, value))
    return found


def _switch_label(name: str, value: bool | int | str) -> str:
    if isinstance(value, str):
        return plain(value, 20).replace("_", "-")
    if name in _SWITCHES:
        return _SWITCHES[name] if value else f"not {_SWITCHES[name]}"
    if name == SLOW_REPLICA:
        return f"worker-{value} slow" if value else "none slow"
    return f"{_SIZES.get(name, name)} {value:,}"
