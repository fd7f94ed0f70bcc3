"""Decides what each request is: its class, its lengths, its row of a file and what its user does next."""

import random
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from msgspec.structs import replace

from phasescope.profile.model import MAX_TOKENS, Profile, RequestClass, Setting
from phasescope.workload.composer import Composer, PrefixChoice, WriteText
from phasescope.workload.dataset import Dataset, DatasetChoice, uses_row_lengths
from phasescope.workload.files.skips import Notify, Skips, ignore
from phasescope.workload.lengths import StratifiedSampler, draw, quantile
from phasescope.workload.messages import user_message
from phasescope.workload.prompt import Answered, Conversation, Prompt, Turn
from phasescope.workload.synthetic import SyntheticText
from phasescope.workload.text import Calibration
from phasescope.workload.trace_formats import TraceRow

_LENGTH_STRATA = 8  # few, so that even a short level covers them all
_MOST_CLASS_STRATA = 100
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
    ) -> None:
        self._classes = profile.classes
        self._text = SyntheticText(calibration, nonce, worker, workers)
        self._composers = [Composer(index, kind, self._text, calibration) for index, kind in enumerate(self._classes)]
        self._rng = random.Random(f"lengths {profile.seed} {worker}")
        self._class_sampler = StratifiedSampler(self._rng)
        self._input_samplers = [StratifiedSampler(self._rng) for _ in self._classes]
        self._output_samplers = [StratifiedSampler(self._rng) for _ in self._classes]
        skips = Skips(notify)
        self._shares = []
        self._datasets = {}
        for choice in dict.fromkeys(DatasetChoice.of(kind) for kind in self._classes if kind.dataset):
            dataset = Dataset(choice)
            self._shares.append(dataset.share(worker, workers, skips, notify))
            self._datasets[choice] = dataset.examples_of(self._shares[-1], notify)

    @property
    def dataset_rows(self) -> tuple[int, ...]:
        """How far it has read each dataset."""
        return tuple(share.read for share in self._shares)

    def skip_dataset_rows(self, rows: Sequence[int]) -> None:
        for share, row in zip(self._shares, rows, strict=False):
            share.skip_to(row)

    def reshare_datasets(self, from_rows: Sequence[int], worker: int, workers: int) -> None:
        for share, row in zip(self._shares, from_rows, strict=True):
            share.change(row, worker, workers)

    @property
    def frame_tokens(self) -> int:
        return self._text.frame_tokens

    def first(self, setting: Setting) -> Prompt:
        """A single request, or the opening of a conversation."""
        index = self._pick_class(setting)
        kind = self._classes[index]
        input_tokens = quantile(kind.input_tokens, self._input_samplers[index].share(_LENGTH_STRATA))
        output_tokens = quantile(kind.output_tokens, self._output_samplers[index].share(_LENGTH_STRATA))
        prefix = self._pick_prefix(index, setting)
        turns = draw(kind.turns, self._rng)
        conversation_seed = self._rng.getrandbits(64)

        turn = Turn(input_tokens=input_tokens)
        later_turns = None
        repeated = False
        if kind.dataset:
            example, repeated = next(self._datasets[DatasetChoice.of(kind)])
            turn = example.first
            later_turns = example.later
        if later_turns is not None:
            turns = min(turns, 1 + len(later_turns))
        output_tokens = _answer_tokens(kind, turn, output_tokens, setting)
        prompt = self._opening(index, turn, output_tokens, prefix, setting, repeated=repeated)
        if turns > 1:
            prompt.conversation = Conversation(turns, random.Random(conversation_seed), later_turns)
        return _with_habits(prompt, kind, self._rng)

    def following(self, answered: Answered, setting: Setting) -> Prompt:
        """The next turn; or a new opening, if the conversation is over or has outgrown the context."""
        previous = answered.prompt
        conversation = previous.conversation
        if conversation is None or not previous.continues:
            return self.first(setting)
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
            prompt = self._opening(index, turn, output_tokens, self._pick_prefix(index, setting), setting)
            prompt.shared_tokens = max(prompt.shared_tokens, _repeated_tokens(previous, prompt))
        else:
            prompt = self._composers[index].after(answered, _at_scale(turn, setting), output_tokens, self._text.unique)
        if prompt is None:
            return self.first(setting)
        prompt.turn = previous.turn + 1
        prompt.conversation = conversation
        return _with_habits(prompt, kind, conversation.rng)

    def long_prompt(self, input_tokens: int) -> Prompt:
        """One unshared prompt with a short answer. It draws nothing, so the seed's lengths stay as they were."""
        fit = self._text.fit(input_tokens, _LONG_PROMPT_ANSWER_TOKENS)
        messages = [user_message(self._text.unique(fit.words))]
        return Prompt(0, messages, self._text.tokens(fit.words), fit.output_tokens, clipped=fit.clipped)

    def for_row(self, row: TraceRow, setting: Setting, parent: Answered | None = None) -> Prompt:
        """A trace's request. `parent` is the turn before it in its session, if the row needs that."""
        kind = self._classes[0]
        composer = self._composers[0]
        output_tokens = row.output_tokens
        if output_tokens is None:
            output_tokens = draw(kind.output_tokens, self._rng)
        output_tokens = _scaled(output_tokens, setting.output_scale)
        turn = _at_scale(row.content or Turn(input_tokens=row.input_tokens), setting)
        write = self._text_of(row, setting)
        prompt = None
        adds_to_history = row.parent is not None and not row.has_history
        if parent and adds_to_history:
            prompt = composer.after(parent, turn, output_tokens, write)
        if prompt is None:
            prefix = self._pick_prefix(0, setting)
            if turn.messages:
                prompt = composer.as_written(turn, output_tokens, prefix)
            else:
                seen_tokens = round(row.seen_tokens * setting.input_scale)
                prompt = composer.synthetic(turn.input_tokens, output_tokens, prefix, write, seen_tokens)
                prompt.extras = turn.extras
            prompt.clipped |= adds_to_history  # its history is lost
            if parent and turn.messages:
                prompt.shared_tokens = max(prompt.shared_tokens, _repeated_tokens(parent.prompt, prompt))
        prompt.trace_row = row.number
        prompt.turn = row.turn
        prompt.continues = row.continues
        return _with_habits(prompt, kind, self._rng)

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

    def _pick_class(self, setting: Setting) -> int:
        weights = [setting.mix.get(kind.name, kind.weight) for kind in self._classes]
        if not any(weights):
            weights = [1] * len(weights)
        total = sum(weights)
        rarest = min(filter(None, weights))
        share = self._class_sampler.share(round(min(total / rarest, _MOST_CLASS_STRATA)))
        return bisect_right(list(accumulate(weights)), share * total, hi=len(weights) - 1)

    def _pick_prefix(self, index: int, setting: Setting) -> PrefixChoice:
        kind = self._classes[index]
        number = int(self._rng.random() * kind.prefix_pool) * len(self._classes) + index
        return number, round(kind.prefix_tokens * setting.input_scale / self._text.tokens_per_word)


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
    prompt.think_time_s = kind.think_time_s
    if hangs_up and prompt.output_tokens > 1:
        prompt.hang_up_after = 1 + int(patience * (prompt.output_tokens - 1))
    elif conversation and prompt.turn < conversation.turns:
        prompt.continues = True
        if conversation.later_turns and not kind.think_time_s:
            prompt.think_time_s = conversation.later_turns[prompt.turn - 1].delay_s or 0
    return prompt


def _at_scale(turn: Turn, setting: Setting) -> Turn:
    return replace(turn, input_tokens=_scaled(turn.input_tokens, setting.input_scale))


def _scaled(tokens: int, scale: float) -> int:
    return min(max(1, round(tokens * scale)), MAX_TOKENS)
