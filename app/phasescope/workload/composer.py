"""Puts one class's prompts together from text, a shared prefix, images and a conversation's history."""

from collections.abc import Callable

from phasescope.profile.model import RequestClass
from phasescope.workload.images import ImageMaker, as_url
from phasescope.workload.messages import continued, estimated_tokens, user_message, with_images, with_system_text
from phasescope.workload.prompt import Answered, Prompt, Turn
from phasescope.workload.synthetic import SyntheticText
from phasescope.workload.text import MIN_WORDS, Calibration

WriteText = Callable[[int], str]  # gives text of so many words
PrefixChoice = tuple[int, int, bool | None]  # which prefix, its words, and whether it is new to the run

_TURN_OVERHEAD_TOKENS = 10  # about what a chat template puts around one more exchange


class Composer:
    def __init__(self, class_index: int, kind: RequestClass, text: SyntheticText, calibration: Calibration) -> None:
        self._class_index = class_index
        self._text = text
        self._opening: object = None  # the tools and the system message of the latest row
        self._images = kind.images
        self._image_maker = ImageMaker(kind.image_size) if kind.images else None
        self._image_tokens = round(kind.images * calibration.tokens_per_image(kind.image_size))
        self._turn_overhead_tokens = min(calibration.overhead_tokens, _TURN_OVERHEAD_TOKENS)

    def synthetic(
        self, input_tokens: int, output_tokens: int, choice: PrefixChoice, write: WriteText, seen_tokens: int = 0
    ) -> Prompt:
        """`seen_tokens` is how much of the start of the written text an earlier request had."""
        fit = self._text.fit(input_tokens, output_tokens, self._image_tokens)
        prefix_number, prefix_words, is_new = choice
        prefix = self._text.prefix(prefix_number, min(prefix_words, fit.words - MIN_WORDS), is_new)
        own_words = fit.words - prefix.words
        shared_tokens = prefix.shared_tokens
        if shared_tokens or not prefix.words:  # behind a new prefix, nothing can be reused
            shared_tokens += min(seen_tokens, round(own_words * self._text.tokens_per_word))
        return Prompt(
            self._class_index,
            with_images([user_message(prefix.text + write(own_words))], self._new_images()),
            self._text.tokens(fit.words) + self._image_tokens,
            fit.output_tokens,
            shared_tokens=shared_tokens,
            clipped=fit.clipped,
        )

    def as_written(self, turn: Turn, output_tokens: int, choice: PrefixChoice, *, repeated: bool = False) -> Prompt:
        """A file's own text is never cut: its length is only an estimate here, so the server is the judge."""
        prefix = self._text.prefix(*choice)
        messages = turn.messages
        if prefix.words:
            messages = with_system_text(prefix.text, messages)
        text_tokens = max(1, self._text.tokens(prefix.words) + round(estimated_tokens([turn.messages, turn.extras])))
        input_tokens = text_tokens + self._image_tokens
        shared_tokens = prefix.shared_tokens
        opening = [turn.extras.get("tools"), [each for each in turn.messages[:1] if each["role"] == "system"]]
        if opening == self._opening and (shared_tokens or not prefix.words):
            shared_tokens += round(estimated_tokens(opening))
        self._opening = opening
        answer_room = self._text.room_tokens - input_tokens
        clipped = 0 < answer_room < output_tokens
        return Prompt(
            self._class_index,
            with_images(messages, _own_images(turn) + self._new_images()),
            input_tokens,
            answer_room if clipped else output_tokens,
            extras=turn.extras,
            shared_tokens=text_tokens if repeated else shared_tokens,
            clipped=clipped,
            synthetic=False,
        )

    def after(self, answered: Answered, turn: Turn, output_tokens: int, write: WriteText) -> Prompt | None:
        """The history and one more turn; or None, if that would outgrow the context."""
        previous = answered.prompt
        history_tokens = answered.used_tokens
        if not history_tokens:
            answer = [answered.text, [*answered.tool_calls], answered.reasoning]
            history_tokens = previous.input_tokens + round(estimated_tokens(answer))
        if turn.messages:
            new = turn.messages
            new_tokens = estimated_tokens(new)
        else:
            words = self._text.words(turn.input_tokens - self._turn_overhead_tokens)
            new = [user_message(write(words))]
            new_tokens = words * self._text.tokens_per_word
        input_tokens = round(history_tokens + self._turn_overhead_tokens + new_tokens) + self._image_tokens
        if input_tokens + output_tokens > self._text.room_tokens or input_tokens > self._text.prompt_room_tokens:
            return None
        images = _own_images(turn) + self._new_images()
        is_tool_result = not turn.messages and not images  # few servers take an image from a tool
        new = with_images(new, images)
        return Prompt(
            self._class_index,
            continued(
                previous.messages,
                answered.text,
                answered.tool_calls,
                new,
                synthetic=is_tool_result,
                reasoning=answered.reasoning,
            ),
            input_tokens,
            output_tokens,
            extras=previous.extras | turn.extras,
            shared_tokens=history_tokens,
            synthetic=previous.synthetic and not turn.messages,
        )

    def _new_images(self) -> list[str]:
        return self._image_maker.urls(self._images) if self._image_maker else []


def _own_images(turn: Turn) -> list[str]:
    return [url for url in map(as_url, turn.images) if url]
