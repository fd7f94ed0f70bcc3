"""Users who play a trace's sessions in a closed loop.

A user who joins is put at a moment of the script, as if it had been working all along. The moments are spread evenly
over the script's time, so most users join in a long pause, and long sessions get the most users. The server must then
have that user's history, as it would have in production. So a user's first request is a primer: the turn that it is in,
with hardly any answer. It waits out what is left of that turn, and goes on to the end of its session.

From then on it takes sessions by number, in the script's order and round and round. Sessions of one lap share the
blocks that they shared in the trace. Laps share only the script's common blocks.
"""

import random
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

import msgspec

from phasescope.profile.model import Setting
from phasescope.workload.messages import with_user_text
from phasescope.workload.prompt import Answered, Play, Prompt
from phasescope.workload.synthetic import SyntheticText
from phasescope.workload.text import MIN_WORDS
from phasescope.workload.trace_blocks import SeenBlocks
from phasescope.workload.trace_formats import TraceRow
from phasescope.workload.trace_script import Script

_PRIMER_ANSWER_TOKENS = 4  # with fewer, a model that opens with special tokens may give no output
_GOLDEN_STEP = (5**0.5 - 1) / 2  # any number of such steps around a circle covers it evenly

RowPrompt = Callable[[TraceRow, Setting, Answered | None], Prompt]


class TraceUsers:
    def __init__(self, script: Script, text: SyntheticText, prompt_of_row: RowPrompt) -> None:
        self._script = script
        self._text = text
        self._prompt_of_row = prompt_of_row
        self._seen = SeenBlocks(text.frame_tokens)
        self.begin_level("", 0)

    def begin_level(self, seed: str, salt: int) -> None:
        """The seed fixes who plays what. The salt makes its text new."""
        rng = random.Random(f"sessions {seed}")
        self._offset = rng.random()
        self._seed = rng.getrandbits(60)
        self._salt = salt

    def primer(self, user: int, setting: Setting) -> Prompt:
        script = self._script
        moment_s = (self._offset + user * _GOLDEN_STEP) % 1 * script.turn_ends_s[-1]
        index = bisect_right(script.turn_ends_s, moment_s, hi=len(script.turns) - 1)
        start = index
        while not script.turns[start].is_whole:
            start -= 1
        prompt = self._prompt(self._play(start, lap=-1 - user), setting, None)
        for _ in range(start, index):
            prompt = self._next_turn(self._made_up_answer(prompt), setting)
        turn = script.turns[index]
        left = (script.turn_ends_s[index] - moment_s) / (turn.request_s + turn.pause_s)
        return replace(
            prompt,
            output_tokens=min(prompt.output_tokens, _PRIMER_ANSWER_TOKENS),
            hang_up_after=None,
            shared_tokens=min(prompt.shared_tokens, script.common_blocks(turn.row) * turn.row.block_tokens),
            think_time_s=left * (turn.request_s + prompt.think_time_s),
            answer_in_its_place=self._made_up_answer(prompt) if prompt.continues else None,
        )

    def first(self, number: int, setting: Setting) -> Prompt:
        starts = self._script.session_starts
        # Each round of users is rotated, or one of them could get the same session for ever.
        users = setting.concurrency or 1
        rotated = number - number % users + (number + hash((self._seed, number // users))) % users
        lap, session = divmod(rotated + int(self._offset * len(starts)), len(starts))
        return self._prompt(self._play(starts[session], lap), setting, None)

    def following(self, answered: Answered, setting: Setting) -> Prompt | None:
        if not answered.prompt.play:
            return None
        return self._next_turn(answered.prompt.answer_in_its_place or answered, setting)

    def _play(self, index: int, lap: int) -> Play:
        seed = hash((self._seed, lap * 2))  # Python hashes -1 as -2
        return Play(index, seed, hash((self._salt, seed)))

    def _next_turn(self, answered: Answered, setting: Setting) -> Prompt:
        play = answered.prompt.play
        assert play
        parent = answered if self._script.turns[play.index + 1].needs_parent else None
        return self._prompt(replace(play, index=play.index + 1), setting, parent)

    def _prompt(self, play: Play, setting: Setting, parent: Answered | None) -> Prompt:
        script = self._script
        turn = script.turns[play.index]
        row = self._made_new(turn.row, play)
        row.continues = not turn.ends_session and script.turns[play.index + 1].needs_parent
        prompt = self._prompt_of_row(row, setting, parent)
        if script.has_own_pauses:
            prompt.think_time_s = turn.pause_s
        if not turn.ends_session:
            prompt.play = play
        return prompt

    def _made_new(self, row: TraceRow, play: Play) -> TraceRow:
        """The row as this lap has it."""
        script = self._script
        session = bisect_right(script.session_starts, play.index) - 1
        row.number = hash((play.seed, row.number))
        row.session = hash((play.salt, session)) % 2**62
        row.turn = max(row.turn, play.index - script.session_starts[session] + 1)
        if row.hash_ids:
            common = script.common_blocks(row)
            row.hash_ids = (*row.hash_ids[:common], *(hash((play.salt, each)) for each in row.hash_ids[common:]))
            row.seen_tokens = max(self._seen.add(row), common * row.block_tokens)
        else:
            row.seen_tokens = max(0, row.seen_tokens - self._seen.frame_tokens)
        if row.content and row.content.messages and (row.has_history or row.parent is None):
            messages = with_user_text(self._text.of_session(row.session, MIN_WORDS) + " ", row.content.messages)
            row.content = msgspec.structs.replace(row.content, messages=messages)
        return row

    def _made_up_answer(self, prompt: Prompt) -> Answered:
        text = self._text.unique(self._text.words(prompt.output_tokens))
        return Answered(prompt, text, used_tokens=prompt.input_tokens + prompt.output_tokens)
