"""Before any load: refuses a workload that cannot be sent, and says how its files were understood."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.profile.model import Length, Profile, RequestClass, Setting, Uniform, is_given
from phasescope.workload.dataset import Dataset, DatasetChoice, left_out_note, uses_row_lengths
from phasescope.workload.files.skips import Skips
from phasescope.workload.lengths import quantile
from phasescope.workload.row_settings import RowContents
from phasescope.workload.text import ImageSize
from phasescope.workload.trace import Trace
from phasescope.workload.trace_script import script_of


@dataclass
class FileFindings:
    notes: list[str] = field(default_factory=list)  # for the user, before anything is sent
    body_fields: set[str] = field(default_factory=set)  # that rows add to their requests
    has_images: bool = False
    has_image_links: bool = False

    def add(self, name: str, contents: RowContents) -> None:
        self.body_fields |= contents.body_fields
        self.has_images |= contents.has_images
        self.has_image_links |= contents.has_image_links
        if contents.has_image_files:
            self.notes.append(f"The image files that {name} names are read from this machine and sent.")
        if contents.left_out:
            self.notes.append(left_out_note(name, contents))


def check_files(profile: Profile) -> FileFindings:
    """Reads small files whole, and the head of large ones."""
    findings = FileFindings()
    with_dataset = [kind for kind in profile.classes if kind.dataset]
    if not profile.trace and (profile.trace_time_unit or profile.trace_block_tokens):
        raise InputError("--trace-time-unit and --trace-block-tokens describe a trace. Give --trace too, or drop them.")
    has_image_size = any(kind.image_size != RequestClass().image_size for kind in profile.classes)
    if has_image_size and not any(kind.images for kind in profile.classes):
        findings.notes.append("The image size has no effect, since no images are asked for. Give --images too.")
    if profile.trace and with_dataset:
        raise InputError("A trace sets each prompt's length, so it cannot send a dataset's prompts. Use one of them.")
    datasets: dict[DatasetChoice, Dataset] = {}
    for kind in with_dataset:
        choice = DatasetChoice.of(kind)
        name = plain(Path(choice.path).name)
        if choice not in datasets:
            datasets[choice] = Dataset(choice, profile.encoding or "")
            datasets[choice].check()
            findings.notes += datasets[choice].notes
            findings.add(name, datasets[choice].contents)
        findings.notes += _overrides(name, datasets[choice], kind)
    if profile.trace:
        if is_given(profile.classes[0], "input_tokens") or is_given(profile.classes[0], "output_tokens"):
            findings.notes.append("The trace's lengths are used in place of --input-tokens and --output-tokens.")
        name = plain(Path(profile.trace).name)
        trace = Trace(profile, Skips(strict=True))
        trace.check()
        speed = next((stage.setting.speed for stage in profile.stages if stage.setting.speed), 1)
        findings.notes.append(trace.description(name, speed))
        if _has_trace_users(profile):
            findings.notes.append(script_of(profile).description())
        findings.notes += trace.notes
        findings.add(name, trace.contents)
    findings.notes = list(dict.fromkeys(findings.notes))
    return findings


def with_trace_user(profile: Profile) -> Profile:
    """A workload can play a trace as users only with this."""
    if not _has_trace_users(profile):
        return replace(profile, trace_user=UNSET)
    return replace(profile, trace_user=script_of(profile).user)


def _has_trace_users(profile: Profile) -> bool:
    return any(stage.setting.concurrency and profile.plays_as_users(stage.setting) for stage in profile.stages)


def _overrides(name: str, dataset: Dataset, kind: RequestClass) -> list[str]:
    """Where both the file and the class have a say, which of them wins."""
    notes = []
    length_key = dataset.contents.answer_length_key
    if length_key and uses_row_lengths(kind):
        notes.append(f"Answer lengths come from {length_key} in {name}.")
    elif length_key:
        notes.append(f"{length_key} in {name} is not used, since --output-tokens or the profile sets the length.")
    if dataset.contents.has_delays and is_given(kind, "think_time_s"):
        notes.append(f"delay in {name} is not used, since --think-time or the profile sets the think time.")
    most_sent = quantile(kind.turns, 1)
    if dataset.most_turns > most_sent:
        sent = "first is" if most_sent == 1 else f"first {most_sent} are"
        notes.append(
            f"Conversations in {name} have up to {dataset.most_turns} turns, and only the {sent} sent. "
            f"Give --turns {dataset.most_turns} to send them all."
        )
    return notes


def check_fit(
    profile: Profile,
    context_tokens: int | None,
    max_input_tokens: int | None = None,
    image_tokens: Mapping[ImageSize, float] | None = None,
) -> None:
    """A distribution's tail and a trace's rows are clipped as they come, so only lengths that never fit fail here.

    Images count once the preflight has measured their `image_tokens`.
    """
    if profile.trace:
        return
    for setting in [stage.setting for stage in profile.stages] or [Setting()]:
        for kind in profile.classes:
            if not setting.mix.get(kind.name, kind.weight):
                continue
            for_images = round(kind.images * (image_tokens or {}).get(kind.image_size, 0))
            fault = _misfit(kind, setting, for_images, context_tokens, max_input_tokens)
            if fault:
                subject = f"Class {kind.name!r}" if len(profile.classes) > 1 else "Each request"
                raise InputError(f"{subject} {fault}.")


def _misfit(
    kind: RequestClass, setting: Setting, image_tokens: int, context_tokens: int | None, max_input_tokens: int | None
) -> str | None:
    shortest_text = 1 if kind.dataset else _shortest(kind.input_tokens)
    input_tokens = round(max(kind.prefix_tokens, shortest_text) * setting.input_scale) + image_tokens
    output_tokens = round(_shortest(kind.output_tokens) * setting.output_scale)
    detail = ""
    flags = []
    if setting.input_scale != 1 or setting.output_scale != 1:
        detail += " at a stage's scale"
    if image_tokens:
        detail += f" (its images take {image_tokens})"
        flags += ["--images", "--image-size"]
    if not kind.dataset:
        flags.append("--input-tokens")
    if kind.prefix_tokens:
        flags.append("--prefix-tokens")
    if context_tokens and input_tokens + output_tokens > context_tokens:
        return (
            f"needs at least {input_tokens} input and {output_tokens} output tokens{detail}, but the server's context "
            f"length is {context_tokens}. Lower {_either([*flags, '--output-tokens'])}, "
            "or start the server with a longer context"
        )
    if max_input_tokens and input_tokens > max_input_tokens:
        return (
            f"needs at least {input_tokens} input tokens{detail}, but the server takes at most {max_input_tokens}. "
            f"Lower {_either(flags)}, or start the server with a higher limit"
        )
    return None


def _either(flags: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(flags[:-1]), *flags[-1:]]))


def _shortest(length: Length) -> int:
    if isinstance(length, int):
        return length
    return length.min if isinstance(length, Uniform) else 1
