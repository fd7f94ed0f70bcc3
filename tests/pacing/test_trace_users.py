"""A trace's sessions as users in a closed loop, with a fake clock."""

import heapq
import itertools
import json
from collections import Counter, defaultdict

import pytest
from msgspec.structs import replace

from phasescope.events import OK
from phasescope.pacing.drive import Drive, Drives, Reply, Reshare
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.policy import LoadPolicy
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Uniform
from phasescope.workload.files.skips import ignore
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration
from phasescope.workload.trace_script import script_of
from phasescope.workload.validate import with_trace_user

BLOCK = 32
SYSTEM = [0, 1, 2]
ANSWER_US = 1_000_000


def afternoon(sessions=3, turns=6, pauses_s=(1, 1, 60), **more):
    """Sessions one after another, which share a system prompt. Every answer took a second."""
    at_s = 0
    for session, turn in itertools.product(range(sessions), range(turns)):
        ids = SYSTEM + [100 * (session + 1) + block for block in range(2 * turn + 2)]
        row = {"session_id": session, "input_length": BLOCK * len(ids), "output_length": 10 + turn, "hash_ids": ids}
        if turn:
            row |= {"delay": 1000 * pauses_s[turn % len(pauses_s)], **more}
            at_s += row["delay"] / 1000
        yield row | {"timestamp": 1000 * at_s, "block_size": BLOCK}
        at_s += 1


@pytest.fixture
def profile_of(tmp_path):
    def profile_of(rows, **kind):
        path = tmp_path / "t.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        stages = (Stage(Setting(1)),)
        return with_trace_user(Profile(trace=str(path), stages=stages, classes=(RequestClass(**kind),), seed=1))

    return profile_of


class Run:
    def __init__(self, profile, workers=1):
        workloads = [Workload(profile, Calibration(), 1, worker, workers) for worker in range(workers)]
        self._policies = [LoadPolicy(profile, workload, PromptMemory(ignore)) for workload in workloads]
        self._drives, self._ends, self._order = Drives(), [], itertools.count()
        self.now_us = 0

    def level(self, users, duration_s):
        """The primers, and what is sent after them."""
        return self.hold(users, None, primes=True), self.hold(users, duration_s)

    def hold(self, users, duration_s, primes=False):
        drive = self._drives.begin(Stage(Setting(users), duration_s), self.now_us)
        for share, policy in enumerate(self._policies):
            policy.apply(replace(drive, share=share, shares=len(self._policies), primes=primes))
        sent = []
        while self._ends or not all(policy.all_sent for policy in self._policies):
            due_us = [policy.next_due_us for policy in self._policies] + [end[0] for end in self._ends[:1]]
            self.now_us = min(at_us for at_us in [*due_us, drive.until_us] if at_us is not None)
            if self.now_us == drive.until_us:
                break
            while self._ends and self._ends[0][0] <= self.now_us:
                _, _, policy, send = heapq.heappop(self._ends)
                prompt = send.prompt
                answered = Answered(
                    prompt, "yes " * prompt.output_tokens, (), prompt.input_tokens + prompt.output_tokens
                )
                policy.ended(send.user, Reply(self.now_us, OK, answered))
            for policy in self._policies:
                for send in policy.take_due(self.now_us):
                    sent.append(send)
                    heapq.heappush(self._ends, (self.now_us + ANSWER_US, next(self._order), policy, send))
        return sent


def words(send):
    return " ".join(message["content"] for message in send.prompt.messages).split()


def shared_words(one, other):
    return len(list(itertools.takewhile(bool, map(str.__eq__, words(one), words(other)))))


def by_session(sent):
    sessions = defaultdict(list)
    for send in sent:
        sessions[send.prompt.session].append(send)
    return list(sessions.values())


def test_each_play_of_a_session_shares_the_system_prompt_and_nothing_else(profile_of):
    run = Run(profile_of(afternoon()))
    sessions = by_session(itertools.chain(*run.level(5, 200), *run.level(5, 200)))
    assert len(sessions) > 20
    for one, other in itertools.combinations(sessions, 2):
        assert BLOCK * len(SYSTEM) <= shared_words(one[-1], other[-1]) < BLOCK * len(SYSTEM) + 4
    for session in sessions:
        for before, after in itertools.pairwise(session):
            assert after.prompt.turn == before.prompt.turn + 1
            shared = shared_words(before, after)
            assert shared == pytest.approx(after.prompt.shared_tokens, abs=2) == before.prompt.input_tokens - 26


def test_users_pause_as_the_trace_did(profile_of):
    _, sent = Run(profile_of(afternoon())).level(4, 300)
    pauses = {
        (after.prompt.turn, (after.due_us - before.due_us - ANSWER_US) / 1e6)
        for session in by_session(sent)
        for before, after in itertools.pairwise(session)
    }
    assert pauses == {(2, 1), (3, 60), (4, 1), (5, 1), (6, 60)}


def test_the_load_is_steady_from_the_first_second_however_long_the_pauses(profile_of):
    profile = profile_of(afternoon())
    run = Run(profile)
    primers, sent = run.level(400, 40)
    assert [send.prompt.output_tokens for send in primers] == [4] * 400
    per_5_s = Counter((send.due_us - ANSWER_US) // 5_000_000 for send in sent)
    steady = 5 * 400 / (profile.trace_user.request_s + profile.trace_user.pause_s)
    assert list(per_5_s.values()) == pytest.approx([steady] * 8, rel=0.15)
    turns = Counter(send.prompt.turn for send in sent)
    assert list(turns.values()) == pytest.approx([len(sent) / 6] * 6, rel=0.15)


@pytest.mark.parametrize("workers", [2, 5])
def test_the_number_of_workers_changes_nothing_that_is_sent(profile_of, workers):
    profile = profile_of(afternoon())
    alone, shared = (itertools.chain(*Run(profile, count).level(7, 100)) for count in (1, workers))
    texts = [Counter((*words(send), send.prompt.output_tokens) for send in sent) for sent in (alone, shared)]
    assert texts[0] == texts[1]


def test_users_whom_the_dial_adds_join_and_the_others_go_on(profile_of):
    run = Run(profile_of(afternoon()))
    run.level(3, 10)
    assert sorted(send.user for send in run.hold(5, 100) if send.prompt.output_tokens == 4) == [3, 4]


def test_a_user_whose_worker_changes_while_it_is_primed_is_handed_over(profile_of):
    profile = profile_of(afternoon())
    handed = []
    policy = LoadPolicy(profile, Workload(profile, Calibration(), 1), PromptMemory(ignore), handed.append)
    drive = Drive(0, 0, Setting(2), primes=True)
    policy.apply(drive)
    primers = list(policy.take_due(0))
    policy.reshare(Reshare(replace(drive, shares=2), 1, 0, policy.place, 1))
    for send in primers:
        policy.ended(send.user, Reply(ANSWER_US, OK, Answered(send.prompt)))
    assert ([each.user for each in handed], policy.all_sent) == ([1], True)


def test_a_think_time_takes_the_place_of_the_traces_pauses(profile_of):
    _, sent = Run(profile_of(afternoon(), think_time_s=Uniform(2.0, 4.0))).level(1, 200)
    pauses_s = {(after.due_us - before.due_us - ANSWER_US) / 1e6 for before, after in itertools.pairwise(sent)}
    assert 2 <= min(pauses_s) < max(pauses_s) <= 4
    assert len(pauses_s) > 40


def test_a_kept_answer_is_the_servers_own_and_the_lengths_stay(profile_of):
    rows = list(afternoon(keeps_answer=True))
    rows[3]["keeps_answer"] = False
    primers, sent = Run(profile_of(rows)).level(3, 400)
    for session in by_session(primers + sent):
        for before, after in itertools.pairwise(session):
            assert after.prompt.input_tokens == BLOCK * (len(SYSTEM) + 2 * after.prompt.turn)
            assert after.prompt.messages[: len(before.prompt.messages)] == before.prompt.messages
    answers = Counter(send.prompt.messages[-2]["content"][:3] for send in sent if send.prompt.turn == 4)
    assert {"yes", "..."} <= answers.keys()


def test_a_user_who_joins_a_session_of_added_messages_brings_its_history(profile_of):
    rows = [{"session_id": 1, "timestamp": 0, "input_length": 100, "output_length": 20}]
    rows += [{"session_id": 1, "delay": 5000, "input_length": 50, "output_length": 20}] * 4
    primers, sent = Run(profile_of(rows)).level(10, 60)
    assert {send.prompt.turn for send in primers} > {1, 2, 3}
    assert all(send.prompt.input_tokens == 30 + 70 * send.prompt.turn for send in primers + sent)


def test_a_traces_own_text_keeps_its_system_message_and_nothing_after_it(profile_of):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    _, sent = Run(profile_of([{"timestamp": 0, "messages": messages, "output_length": 5}])).level(3, 5)
    assert {send.prompt.messages[0]["content"] for send in sent} == {"Be brief."}
    assert len({send.prompt.messages[1]["content"] for send in sent}) == len(sent) > 9


def test_conversations_with_no_session_id_are_found_by_their_blocks(profile_of):
    rows = [{key: row[key] for key in row.keys() - {"session_id", "delay"}} for row in afternoon()]
    script = script_of(profile_of(rows))
    assert script.session_starts == [0, 6, 12]
    assert {script.common_blocks(turn.row) for turn in script.turns} == {len(SYSTEM)}


def test_a_prefix_that_few_sessions_open_with_is_not_common(profile_of):
    openings = [[0, 1, 2]] * 2 + [[0, 10 + session, 50] for session in range(28)]
    rows = (
        {"session_id": session, "timestamp": 0, "input_length": 3 * BLOCK, "hash_ids": ids, "block_size": BLOCK}
        for session, ids in enumerate(openings)
    )
    script = script_of(profile_of(rows))
    assert {script.common_blocks(turn.row) for turn in script.turns} == {1}


def test_sessions_that_overlap_count_as_several_users(profile_of):
    rows = list(afternoon(sessions=1))
    assert profile_of(rows).trace_user.recorded_users == 1
    assert profile_of(rows + [row | {"session_id": 1} for row in rows]).trace_user.recorded_users == 2
