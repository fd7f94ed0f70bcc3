"""The load policy with a fake clock. The number of workers changes nothing that is sent."""

import heapq
import itertools
import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from phasescope.events import OK
from phasescope.pacing.cap import Cap, places_to_move, senders_for
from phasescope.pacing.drive import Drive, Reply, Reshare
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.policy import LoadPolicy
from phasescope.profile.model import Profile, RequestClass, Setting
from phasescope.workload.files.skips import ignore
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration

MIX = (RequestClass("a", 3, prefix_tokens=20, prefix_pool=3), RequestClass("b", 1, hang_up=0.3))


def played(profile, drive, workers=1, joins_at_us=(), salts_cache=False, senders=None):
    """What a level sends, with answers that take a random time. One more worker joins at each of those times.

    `senders` gets the workers of each session.
    """
    rng = random.Random(workers)
    policies = []
    handed = []

    def add_worker():
        workload = Workload(profile, Calibration(), 1, len(policies), workers, salts_cache=salts_cache)
        policies.append(LoadPolicy(profile, workload, PromptMemory(ignore), handed.append))

    def share(number):
        return replace(drive, share=number, shares=len(policies), senders=len(policies))

    for _ in range(workers):
        add_worker()
    for number, policy in enumerate(policies):
        policy.apply(share(number))
    sent, ends, order, joins = [], [], itertools.count(), list(joins_at_us)
    while due := [
        at for at in [*(each.next_due_us for each in policies), *(end[0] for end in ends[:1])] if at is not None
    ]:
        now_us = max(min(due), sent[-1].due_us if sent else 0)
        if joins and joins[0] <= now_us and not any(each.closed.awaited for each in policies):
            joins.pop(0)
            place = policies[0].place
            add_worker()
            for number, policy in enumerate(policies):
                policy.reshare(Reshare(share(number), len(policies) - 1, now_us + 1000, place, 1))
        while ends and ends[0][0] <= now_us:
            _, _, policy, send = heapq.heappop(ends)
            policy.ended(send.user, Reply(now_us, OK, Answered(send.prompt, "yes")))
        while handed:
            user = handed.pop()
            policies[user.user % len(policies)].closed.take_over(user)
        for policy in policies:
            for send in policy.take_due(now_us):
                sent.append(send)
                if senders is not None:
                    senders.setdefault(send.prompt.session, set()).add(policy.drive.share)
                heapq.heappush(ends, (now_us + rng.randrange(50_000, 150_000), next(order), policy, send))
    assert all(policy.all_sent for policy in policies)
    return sent


def shapes(sent):
    prompts = [send.prompt for send in sent]
    return Counter((p.class_index, p.input_tokens, p.output_tokens, p.shared_tokens, p.hang_up_after) for p in prompts)


@pytest.mark.parametrize("setting", [Setting(1), Setting(7), Setting(rate=50)])
@pytest.mark.parametrize(("workers", "joins_at_us"), [(2, ()), (5, ()), (1, (300_000,)), (2, (200_000, 700_000))])
def test_a_seed_gives_the_same_requests_with_any_workers(setting, workers, joins_at_us):
    profile = Profile(classes=MIX, seed=3)
    drive = Drive(0, 0, setting, requests=200)
    alone = played(profile, drive)
    assert len(alone) == 200
    assert shapes(played(profile, drive, workers, joins_at_us)) == shapes(alone)


@pytest.mark.parametrize("setting", [Setting(5), Setting(rate=50)])
def test_workers_send_the_same_rows_of_a_dataset_once_each(tmp_path, setting):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps({"prompt": f"row {number}"}) + "\n" for number in range(500)))
    profile = Profile(classes=(RequestClass(dataset=str(path)),))
    sent = played(profile, Drive(0, 0, setting, requests=103), 2, (400_000,))
    assert sorted(send.prompt.messages[0]["content"] for send in sent) == sorted(f"row {n}" for n in range(103))


def test_conversations_keep_the_number_of_requests_exact_when_workers_join():
    profile = Profile(classes=(RequestClass(turns=3),))
    assert len(played(profile, Drive(0, 0, Setting(7), requests=200), 1, (200_000, 900_000))) == 200


def test_a_repeat_shares_no_prefix_with_the_one_before_it():
    profile = Profile(classes=(RequestClass(prefix_tokens=30),))
    first, second = (played(profile, Drive(0, 0, Setting(1), requests=2, repeat=repeat)) for repeat in (1, 2))
    openings = [send.prompt.messages[0]["content"].split()[:30] for send in first + second]
    assert openings[0] == openings[1] != openings[2] == openings[3]
    assert [send.prompt.shared_tokens for send in second] == [0, 30]


def test_a_dataset_gets_a_new_cache_salt_in_each_round_and_repeat(tmp_path):
    path = tmp_path / "rows.txt"
    path.write_text("one\ntwo\n")
    profile = Profile(classes=(RequestClass(dataset=str(path)),))
    drives = [Drive(0, 0, Setting(1), requests=4, repeat=repeat) for repeat in (1, 2)]
    prompts = [send.prompt for drive in drives for send in played(profile, drive, salts_cache=True)]
    assert list(Counter(prompt.extras["cache_salt"] for prompt in prompts).values()) == [2, 2, 2, 2]
    assert not any(prompt.shared_tokens for prompt in prompts)


def test_a_traces_new_sessions_go_to_workers_that_join_and_none_moves(tmp_path):
    rows = (
        {"session_id": session, "timestamp": 50 * session + 400 * turn, "input_length": 20, "output_length": 2}
        for session in range(30)
        for turn in range(3)
    )
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    senders = {}
    profile = Profile(trace=str(tmp_path / "t.jsonl"))
    sent = played(profile, Drive(0, 0, Setting(speed=1)), 1, (300_000, 900_000), senders=senders)
    assert sorted(send.prompt.trace_row for send in sent) == list(range(90))
    assert {len(workers) for workers in senders.values()} == {1}
    assert set.union(*senders.values()) == {0, 1, 2}


@pytest.mark.parametrize(("cap", "old", "new"), [(2, 1, 2), (5, 3, 5), (1000, 2, 7)])
def test_places_move_so_that_each_sender_ends_with_its_part(cap, old, new):
    places = Counter(place % old for place in range(cap))
    for (giver, taker), moved in places_to_move(cap, old, new).items():
        places.update({giver: -moved, taker: moved})
    assert places == Counter(place % new for place in range(cap))


def test_a_cap_is_split_only_where_one_worker_could_not_carry_it():
    assert [senders_for(Setting(cap, rate=5), 4) for cap in (3, 500, 501, 10_000, None)] == [1, 1, 2, 4, 4]


def test_free_places_pass_to_a_worker_with_a_queue():
    busy, idle = Cap(), Cap()
    for share, cap in enumerate((busy, idle)):
        cap.apply(Drive(0, 0, Setting(8, rate=5), share=share, shares=2, senders=2))
    busy.waiting.extend("abcdefghij")
    assert "".join(iter(busy.start, None)) == "abcd"
    busy.receive(idle.give(-busy.spare))
    assert ("".join(iter(busy.start, None)), busy.places + idle.places) == ("efg", 8)
