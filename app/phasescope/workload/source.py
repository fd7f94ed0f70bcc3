"""Decides what each request is: its class, its lengths, its row of a file and what its user does next."""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from phasescope.profile.model import MAX_TOKENS, Profile, RequestClass, Setting, is_given
from phasescope.workload.composer import Composer, PrefixChoice, WriteText
from phasescope.workload.dataset import uses_row_lengths
from phasescope.workload.draws import Draws
from phasescope.workload.files.skips import Notify, ignore
from phasescope.workload.lengths import draw, draw_pause_s
from phasescope.workload.messages import user_message
from phasescope.workload.prompt import Answered, Conversation, Prompt, Turn
from phasescope.workload.synthetic import SyntheticText
from phasescope.workload.text import Calibration
from phasescope.workload.trace import read_trace
from phasescope.workload.trace_formats import TraceRow
from phasescope.workload.trace_script import script_of
from phasescope.workload.trace_users import TraceUsers

_LONG_PROMPT_ANSWER_TOKENS = 8


class Workload:
    """One worker's prompts. The profile's seed fixes classes and lengths, and the nonce the text."""

    def __init__(
        self,
        profile: Profile,
        calibration: Calibration,
        nonce: int,
        worker: int = 0,
        workers: int = 1,
        notify: Notify = ignore,
        salts_cache: bool = False,
    ) -> None:
        """With `salts_cache`, a file's own text carries a salt, so that no earlier run has it in the cache."""
        self.draws = Draws(profile, notify, salts_cache)
        self._profile = profile
        self._classes = profile.classes
        self._notify = notify
        self._nonce = nonce
        self._salts_cache = salts_cache
        self._repeat = 1
        self._text = SyntheticText(calibration, nonce, worker, workers)
        self._composers = [Composer(index, kind, self._text, calibration) for index, kind in enumerate(self._classes)]
        self.trace_users = None
        if profile.trace_user:
            self.trace_users = TraceUsers(script_of(profile, notify), self._text, self.for_row)

    def begin_level(
        self, draw: str, repeat: int = 0, dataset_rows: Sequence[int] = (), users: int = 0, salt: int = 0
    ) -> None:
        """`salt` is the same for all workers, and new in each level."""
        if self.trace_users:
            self.trace_users.begin_level(f"{self._profile.seed} {draw}", salt)
        if repeat > self._repeat:
            self._repeat = repeat
            self._text.renew(repeat)
            self.draws.forget_prefixes()
        self.draws.begin_level(draw, dataset_rows, users)

    def trace_rows(self) -> Iterator[TraceRow]:
        if not self._profile.trace:
            return iter(())
        return read_trace(self._profile, self._notify, self._text.frame_tokens)

    def first(self, setting: Setting, number: int | None = None) -> Prompt:
        """A single request, or the opening of a conversation: the level's next, or the one with that number."""
        if self.trace_users and number is not None:
            return self.trace_users.first(number, setting)
        drawn = self.draws.take(self.draws.drawn if number is None else number, setting)
        index = drawn.class_index
        kind = self._classes[index]
        turn = Turn(input_tokens=drawn.input_tokens)
        turns = drawn.turns
        later_turns = None
        file_round = 0
        if drawn.row:
            example, file_round = drawn.row
            turn = example.first
            later_turns = example.later
        if later_turns is not None:
            turns = min(turns, 1 + len(later_turns))
        output_tokens = _answer_tokens(kind, turn, drawn.output_tokens, setting)
        prefix = self._prefix(index, drawn.prefix, setting, drawn.prefix_is_new)
        repeated = file_round > 0 and not self._salts_cache
        prompt = self._opening(index, turn, output_tokens, prefix, setting, repeated=repeated)
        if drawn.row:
            self._salt(prompt, file_round)
        # Seeding a generator takes as long as all the rest.
        if turns == 1 and not kind.hang_up and isinstance(kind.think_time_s, int | float):
            prompt.think_time_s = kind.think_time_s
            return prompt
        rng = random.Random(drawn.seed)
        if turns > 1:
            prompt.session = drawn.seed
            prompt.conversation = Conversation(turns, rng, later_turns, drawn.prefix, file_round)
        return _with_habits(prompt, kind, rng)

    def following(self, answered: Answered, setting: Setting) -> Prompt | None:
        """The next turn; or None, if the conversation is over or has outgrown the context."""
        if self.trace_users:
            return self.trace_users.following(answered, setting)
        previous = answered.prompt
        conversation = previous.conversation
        if conversation is None or not previous.continues:
            return None
        index = previous.class_index
        kind = self._classes[index]
        output_tokens = draw(kind.output_tokens, conversation.rng)
        if conversation.later_turns:
            turn = conversation.later_turns[previous.turn - 1]
        elif kind.turn_tokens:
            turn = Turn(input_tokens=draw(kind.turn_tokens, conversation.rng))
        else:
            turn = Turn(input_tokens=draw(kind.input_tokens, conversation.rng) - kind.prefix_tokens)
        output_tokens = _answer_tokens(kind, turn, output_tokens, setting)
        prompt: Prompt | None
        if turn.has_history:
            prompt = self._opening(
                index, turn, output_tokens, self._prefix(index, conversation.prefix, setting), setting
            )
            self._salt(prompt, conversation.file_round)
            prompt.shared_tokens = max(prompt.shared_tokens, _repeated_tokens(previous, prompt))
        else:
            prompt = self._composers[index].after(answered, _at_scale(turn, setting), output_tokens, self._text.unique)
        if prompt is None:
            return None
        prompt.turn = previous.turn + 1
        prompt.conversation = conversation
        prompt.session = previous.session
        return _with_habits(prompt, kind, conversation.rng)

    def sample(self, setting: Setting, count: int) -> list[Prompt]:
        """Requests such as a level sends, where every answer has the length that was asked for."""
        if self._profile.trace and setting.open_loop:
            return [self.for_row(row, setting) for row in islice(self.trace_rows(), count)]
        numbers = iter(range(count))
        prompts = [self.first(setting, next(numbers))]
        while len(prompts) < count:
            last = prompts[-1]
            answered = Answered(last, used_tokens=last.input_tokens + last.output_tokens)
            prompts.append(self.following(answered, setting) or self.first(setting, next(numbers)))
        return prompts

    def long_prompt(self, input_tokens: int) -> Prompt:
        """One unshared prompt with a short answer. It draws nothing, so the seed's lengths stay as they were."""
        fit = self._text.fit(input_tokens, _LONG_PROMPT_ANSWER_TOKENS)
        messages = [user_message(self._text.unique(fit.words))]
        return Prompt(0, messages, self._text.tokens(fit.words), fit.output_tokens, clipped=fit.clipped)

    def for_row(self, row: TraceRow, setting: Setting, parent: Answered | None = None) -> Prompt:
        """A trace's request. `parent` is the turn before it in its session, if the row needs that."""
        kind = self._classes[0]
        composer = self._composers[0]
        rng = random.Random(f"row {self._profile.seed} {row.number}")
        output_tokens = row.output_tokens
        if output_tokens is None:
            output_tokens = draw(kind.output_tokens, rng)
        output_tokens = _scaled(output_tokens, setting.output_scale)
        turn = _at_scale(row.content or Turn(input_tokens=row.input_tokens), setting)
        write = self._text_of(row, setting)
        prompt = None
        adds_to_history = row.parent is not None and not row.has_history
        if parent and adds_to_history:
            prompt = composer.after(parent, turn, output_tokens, write)
        elif parent and row.keeps_prompt:
            prompt = self._on_from(parent, turn, output_tokens, row.keeps_answer)
        if prompt is None:
            prefix = self._prefix(0, int(rng.random() * kind.prefix_pool), setting)
            if turn.messages:
                prompt = composer.as_written(turn, output_tokens, prefix)
            else:
                seen_tokens = round(row.seen_tokens * setting.input_scale)
                prompt = composer.synthetic(turn.input_tokens, output_tokens, prefix, write, seen_tokens)
                prompt.extras = turn.extras
            self._salt(prompt, 0)
            prompt.clipped |= adds_to_history  # its history is lost
            if parent and turn.messages:
                prompt.shared_tokens = max(prompt.shared_tokens, _repeated_tokens(parent.prompt, prompt))
        prompt.trace_row = row.number
        prompt.session = row.session
        prompt.turn = row.turn
        prompt.continues = row.continues
        return _with_habits(prompt, kind, rng)

    def _on_from(self, parent: Answered, whole: Turn, output_tokens: int, keeps_answer: bool) -> Prompt | None:
        """The parent's own messages, with as much new text as makes the whole prompt."""
        if not (keeps_answer and (parent.text or parent.tool_calls)):
            parent = Answered(parent.prompt, used_tokens=parent.prompt.input_tokens)
        used_tokens = parent.used_tokens or parent.prompt.input_tokens + parent.prompt.output_tokens
        rest = replace(whole, input_tokens=max(1, whole.input_tokens - used_tokens))
        return self._composers[0].after(parent, rest, output_tokens, self._text.unique)

    def _text_of(self, row: TraceRow, setting: Setting) -> WriteText:
        if row.hash_ids:
            return partial(self._text.blocks, row.hash_ids, row.block_tokens * setting.input_scale)
        if row.session is not None and row.has_history:
            return partial(self._text.of_session, row.session)
        return self._text.unique

    def _opening(
        self, index: int, turn: Turn, output_tokens: int, prefix: PrefixChoice, setting: Setting, repeated: bool = False
    ) -> Prompt:
        composer = self._composers[index]
        if turn.messages:
            return composer.as_written(turn, output_tokens, prefix, repeated=repeated)
        input_tokens = _scaled(turn.input_tokens, setting.input_scale)
        prompt = composer.synthetic(input_tokens, output_tokens, prefix, self._text.unique)
        prompt.extras = turn.extras
        return prompt

    def _prefix(self, index: int, of_pool: int, setting: Setting, is_new: bool | None = None) -> PrefixChoice:
        words = round(self._classes[index].prefix_tokens * setting.input_scale / self._text.tokens_per_word)
        return of_pool * len(self._classes) + index, words, is_new

    def _salt(self, prompt: Prompt, file_round: int) -> None:
        if self._salts_cache and not prompt.synthetic:
            prompt.extras = {"cache_salt": f"{self._nonce:x}-{self._repeat}-{file_round}"} | prompt.extras


def _answer_tokens(kind: RequestClass, turn: Turn, drawn_tokens: int, setting: Setting) -> int:
    if turn.output_tokens and uses_row_lengths(kind):
        return _scaled(turn.output_tokens, setting.output_scale)
    return _scaled(drawn_tokens, setting.output_scale)


def _repeated_tokens(earlier: Prompt, prompt: Prompt) -> int:
    """Where a file spells out the history, a turn can reuse the earlier prompt if it starts with it."""
    if prompt.messages[: len(earlier.messages)] == earlier.messages:
        return min(earlier.input_tokens, prompt.input_tokens)
    return 0


def _with_habits(prompt: Prompt, kind: RequestClass, rng: random.Random) -> Prompt:
    """Adds what the user does next: hang up mid-answer, think, take another turn."""
    hangs_up = rng.random() < kind.hang_up
    patience = rng.random()
    conversation = prompt.conversation
    prompt.think_time_s = draw_pause_s(kind.think_time_s, rng)
    if hangs_up and prompt.output_tokens > 1:
        prompt.hang_up_after = 1 + int(patience * (prompt.output_tokens - 1))
    elif conversation and prompt.turn < conversation.turns:
        prompt.continues = True
        if conversation.later_turns and not is_given(kind, "think_time_s"):
            prompt.think_time_s = conversation.later_turns[prompt.turn - 1].delay_s or 0
    return prompt


def _at_scale(turn: Turn, setting: Setting) -> Turn:
    return replace(turn, input_tokens=_scaled(turn.input_tokens, setting.input_scale))


def _scaled(tokens: int, scale: float) -> int:
    return min(max(1, round(tokens * scale)), MAX_TOKENS)
