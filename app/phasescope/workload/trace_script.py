"""A trace as a script for users: its sessions one after another, each turn with the pause that followed it.

The script also says which blocks are common to everyone, as a system prompt is. Those keep their text for the whole
run. Any other block gets new text whenever the script is played again, or the server would have it cached.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise, takewhile
from pathlib import Path
from statistics import fmean

import msgspec

from phasescope.display import counted
from phasescope.profile.model import Profile, RequestClass, TraceUser, is_given
from phasescope.workload.files.skips import Notify, ignore
from phasescope.workload.lengths import mean_pause_s
from phasescope.workload.trace import duration_in_words, whole_rows
from phasescope.workload.trace_formats import TraceRow

# Each worker holds the script in memory, in about 150 MB at these limits.
_MOST_ROWS = 100_000
_MOST_HASH_IDS = 16_000_000

_RARE_SHARE = 0.02  # of the requests; too few to use up what an SLO allows
_SAMPLED_OPENINGS = 500
_COMMON_SHARE = 0.1  # of the sessions. What fewer of them open with may be a document, or one person's history.
# How long an answer took, where the trace does not tell.
_USUAL_TTFT_S = 0.2
_USUAL_TOKEN_S = 0.02

_unpack = msgspec.json.Decoder(TraceRow).decode


@dataclass(slots=True)
class ScriptTurn:
    packed_row: bytes  # a tuple of hash ids would take six times the memory
    at_s: float
    delay_s: float | None
    request_s: float
    needs_parent: bool
    is_whole: bool  # it can be sent without the turns before it
    pause_s: float = 0  # after its answer
    ends_session: bool = False

    @property
    def row(self) -> TraceRow:
        return _unpack(self.packed_row)


Session = list[ScriptTurn]


class Script:
    def __init__(self, profile: Profile, notify: Notify) -> None:
        self._is_cut = False
        self._has_guessed_pauses = False
        sessions, unnamed = self._read(profile, notify)
        self._common = _common_paths(sessions, unnamed)
        self._found_turns = self._link_by_blocks(sessions, unnamed)
        names_sessions = len(unnamed) < len(sessions)
        sessions = [session for session in sessions if session]
        span_s = self._set_pauses(sessions, names_sessions)
        self.turns = [turn for session in sessions for turn in session]
        self.session_starts = list(accumulate(map(len, sessions[:-1]), initial=0))
        kind = profile.classes[0]
        self.has_own_pauses = not is_given(kind, "think_time_s")
        if not self.has_own_pauses:
            for turn in self.turns:
                turn.pause_s = mean_pause_s(kind.think_time_s)
        self.turn_ends_s = list(accumulate(turn.request_s + turn.pause_s for turn in self.turns))
        pauses_s = sorted((0 if turn.ends_session else turn.pause_s for turn in self.turns), reverse=True)
        self.user = TraceUser(
            request_s=round(fmean(turn.request_s for turn in self.turns), 3),
            pause_s=round(fmean(turn.pause_s for turn in self.turns), 3),
            recorded_users=round(self.turn_ends_s[-1] / span_s, 2),
            long_pause_s=round(pauses_s[int(_RARE_SHARE * len(pauses_s))], 3),
        )

    def common_blocks(self, row: TraceRow) -> int:
        return sum(1 for _ in takewhile(self._common.__contains__, _paths(row)))

    def description(self) -> str:
        sessions = counted(len(self.session_starts), "session")
        sentences = [f"Users play its {sessions}, with {counted(len(self.turns), 'request')} in all."]
        if self._is_cut:
            sentences.append("That is its first part, since no more is held in memory.")
        if self._found_turns:
            sentences.append(f"{counted(self._found_turns, 'later turn')} had no session id, and went by the hash ids.")
        if not self.has_own_pauses:
            sentences.append("The think time takes the place of its pauses.")
        elif self.user.pause_s:
            longest = duration_in_words(max(turn.pause_s for turn in self.turns))
            sentences.append(f"They pause for {duration_in_words(self.user.pause_s)} on average, and up to {longest}.")
        else:
            sentences.append("It has no pauses; give --think-time to add some.")
        if self.has_own_pauses and self._has_guessed_pauses:
            sentences.append(f"With no delay in a row, the answer before it is taken at {1 / _USUAL_TOKEN_S:g} tok/s.")
        sentences.append(f"The trace itself had {round(self.user.recorded_users, 1):,g} of them at once, on average.")
        openings = [self.turns[start].row for start in self.session_starts[:_SAMPLED_OPENINGS]]
        common_tokens = max(self.common_blocks(row) * row.block_tokens for row in openings)
        if common_tokens:
            sentences.append(f"Up to {common_tokens:,} tokens at the start of a prompt are common to all users.")
        elif openings[0].hash_ids:
            sentences.append("No prefix opens several of its sessions, so none is common to all users.")
        return " ".join(sentences)

    def _read(self, profile: Profile, notify: Notify) -> tuple[list[Session], set[int]]:
        """The sessions as they begin, and the places of those that are one row with no session id."""
        sessions: list[Session] = []
        by_id: dict[int, Session] = {}
        unnamed = set()
        hash_ids = 0
        for count, row in enumerate(whole_rows(profile, notify)):
            hash_ids += len(row.hash_ids)
            if count == _MOST_ROWS or (count and hash_ids > _MOST_HASH_IDS):
                self._is_cut = True
                break
            if row.session is None:
                unnamed.add(len(sessions))
            session = [] if row.session is None else by_id.setdefault(row.session, [])
            if not session:
                sessions.append(session)
            request_s = _USUAL_TTFT_S + _USUAL_TOKEN_S * (row.output_tokens or 0)
            is_whole = row.has_history or row.parent is None
            packed_row = msgspec.json.encode(row)
            session.append(ScriptTurn(packed_row, row.at_s, row.delay_s, request_s, row.needs_parent, is_whole))
        return sessions, unnamed

    def _link_by_blocks(self, sessions: list[Session], unnamed: set[int]) -> int:
        """Moves a row that goes on from the whole prompt of another into that one's session. Says how many moved."""
        latest: dict[int, tuple[Session, int]] = {}  # by its last prompt's path, a session and that prompt's length
        moved = 0
        for place in sorted(unnamed):
            session = sessions[place]
            row = session[0].row
            own_paths = [path for path in _paths(row) if path not in self._common]
            earlier = (path for path in reversed(own_paths) if path in latest and latest[path][1] < row.input_tokens)
            if (path := next(earlier, None)) is not None:
                session, _ = latest.pop(path)
                session.append(sessions[place].pop())
                moved += 1
            if own_paths:
                latest[own_paths[-1]] = session, row.input_tokens
        return moved

    def _set_pauses(self, sessions: Sequence[Session], names_sessions: bool) -> float:
        """Returns how long the trace lasted.

        Between two sessions, the pause is the time in which none was open. In a log of requests, that is only chance.
        """
        open_until_s = 0.0
        for before, session in pairwise([None, *sessions]):
            assert session
            if before and names_sessions:
                before[-1].pause_s = max(0, session[0].at_s - open_until_s)
            session[-1].ends_session = True
            for turn, following in pairwise(session):
                gap_s = following.at_s - turn.at_s
                if following.delay_s is None:
                    self._has_guessed_pauses |= gap_s > 0
                    turn.request_s = min(turn.request_s, gap_s or turn.request_s)
                    turn.pause_s = max(0, gap_s - turn.request_s)
                else:
                    turn.pause_s = following.delay_s
                    if gap_s > turn.pause_s:
                        turn.request_s = gap_s - turn.pause_s
            open_until_s = max(open_until_s, session[0].at_s + sum(turn.request_s + turn.pause_s for turn in session))
        return open_until_s


def script_of(profile: Profile, notify: Notify = ignore) -> Script:
    """A prediction asks for it for every level, so the latest is kept."""
    kind = profile.classes[0]
    reading = Profile(
        classes=(RequestClass(think_time_s=kind.think_time_s, given_defaults=kind.given_defaults),),
        trace=profile.trace,
        trace_time_unit=profile.trace_time_unit,
        trace_block_tokens=profile.trace_block_tokens,
        encoding=profile.encoding,
    )
    return _script(msgspec.json.encode(reading), Path(profile.trace or "").stat().st_mtime_ns, notify)


@lru_cache(maxsize=1)
def _script(packed_profile: bytes, _changed_ns: int, notify: Notify) -> Script:
    return Script(msgspec.json.decode(packed_profile, type=Profile), notify)


def _paths(row: TraceRow) -> Iterator[int]:
    """One for each full block, which stands for all the blocks up to it."""
    path = 0
    for hash_id in row.hash_ids[: row.input_tokens // row.block_tokens]:
        path = hash((path, hash_id))
        yield path


def _common_paths(sessions: Sequence[Session], unnamed: set[int]) -> set[int]:
    """Those that several sessions open with."""
    sampled = range(0, len(sessions), 1 + len(sessions) // _SAMPLED_OPENINGS)
    openings = {place: list(_paths(sessions[place][0].row)) for place in sampled}
    # With no session ids, each turn of one conversation looks like an opening. Only its longest counts.
    gone_past = {path for paths in openings.values() for path in paths[:-1]}
    kept = [paths for place, paths in openings.items() if not (place in unnamed and gone_past.issuperset(paths))]
    counts = Counter(path for paths in kept for path in paths)
    return {path for path, count in counts.items() if count >= max(2, _COMMON_SHARE * len(kept))}
