"""Scripted and seeded runs as plain events, and the ways to fold them."""

import dataclasses
import random

import msgspec
import numpy as np

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import OUTPUT_COLUMNS, Batch, Outputs
from phasescope.events import (
    CANCELLED,
    HUNG_UP,
    LONG_PROMPT_USER,
    NO_USER,
    OK,
    Due,
    Ended,
    Finished,
    IdleTimings,
    LevelBegan,
    Notice,
    Pulse,
    RunInfo,
    Sent,
    ServerReading,
    Usage,
)
from phasescope.profile.model import Profile, RequestClass, Setting, Slo, Stage, Target
from phasescope.sources.recording.writer import Recorder

IDLE = IdleTimings(20, 8, ((256, 40), (4096, 400)), 20, 0)


def us(ms):
    return round(ms * 1000)


class Script:
    """A run written out by hand. Times are milliseconds from its start."""

    def __init__(self, idle=None, **profile):
        self.info = RunInfo(Profile(target=Target("http://127.0.0.1:1", "m", "chat"), **profile), idle=idle)
        self.events, self.outputs, self.requests = [], [], 0

    def level(
        self, at, concurrency=None, *, duration_s=None, requests=None, warmup=False, merges=False, repeat=0, **setting
    ):
        stage = Stage(Setting(concurrency, **setting), duration_s, requests)
        self.events.append(LevelBegan(us(at), stage, warmup, merges, repeat=repeat))
        return self

    def move(self, at, concurrency=None, **setting):
        self.events.append(LevelBegan(us(at), Stage(Setting(concurrency, **setting)), by_hand=True))
        return self

    def request(
        self, due, outputs=(), *, sent=None, end=None, outcome=OK, usage="events", user=0, class_index=0, **more
    ):
        """An output is a time, or a dict of `at` and other columns. By default, usage counts one token for each."""
        self.requests += 1
        number, sent = self.requests, due if sent is None else sent
        rows = [each if isinstance(each, dict) else {"at": each} for each in outputs]
        length, asked = more.get("length", 100), more.get("asked", len(rows))
        self.events.append(Due(us(due), number, user, class_index, length, asked, more.get("turn", 1)))
        if sent is not False:
            self.events.append(Sent(us(sent), number, us(more["connect"]) if "connect" in more else None))
        for row in rows:
            columns = row.get("chars", 4), row.get("running", 0), us(row.get("doubt", 0)), row.get("reasoning", 0)
            self.outputs.append((number, us(row["at"]), *columns))
        if outcome is not None:
            if usage == "events":
                usage = Usage(length, len(rows)) if outcome == OK else None
            end_us = us(rows[-1]["at"] if end is None else end)
            self.events.append(
                Ended(end_us, number, outcome, more.get("message", ""), more.get("stopped", False), usage)
            )
        return self

    def batch(self, at, finished=True):
        events = sorted(self.events + [Finished(us(at))] * finished, key=lambda event: event.at_us)
        outputs = Outputs.of_rows(sorted(self.outputs, key=lambda row: row[1]))
        return Batch(us(at), events, outputs).split(us(at))[0]

    def fold(self, at, finished=True, on_requests=None):
        return folded(self.info, [self.batch(at, finished)], on_requests)

    def summary(self, at):
        return SnapshotBuilder(self.fold(at)).summary()


def folded(info, batches, on_requests=None):
    fold = Fold(info, on_requests)
    for batch in batches:
        fold.add(batch)
    return fold


def cut(batch, moments_us):
    for at_us in sorted(set(moments_us)):
        if at_us < batch.watermark_us:
            early, batch = batch.split(at_us)
            yield early
    yield batch


def ticks(batch, every_us=100_000):
    """As a live run hands them over."""
    return cut(batch, range(every_us, batch.watermark_us, every_us))


def record(path, info, batches):
    recorder = Recorder(path, info)
    for batch in batches:
        recorder.add(batch)
    recorder.close()
    assert recorder.failure is None
    return path


def comparable(value):
    """A snapshot or a summary as plain data, which `==` can compare and pytest can show."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def seeded_run(seed, longest_level_ms=4000):
    """A run with a bit of everything: its info, and all of it as one batch."""
    rng = random.Random(seed)
    slo = rng.choice([Slo(), Slo(ttft_ms=200, tpot_ms=40), Slo(e2e_ms=900, itl_ms=60, stall_ms=250)])
    classes = (RequestClass("chat"), RequestClass("rag", slo=Slo(ttft_ms=400)))[: rng.randint(1, 2)]
    script = Script(rng.choice([None, IDLE]), slo=slo, classes=classes, seed=seed)
    grain = rng.choice([0.001, 10])  # a coarse clock makes many things happen at once
    levels, end = [], 0
    for index in range(rng.randint(1, 5)):
        setting = rng.choice(
            [{"concurrency": rng.randint(1, 5)}] * 4 + [{"rate": 6}, {"concurrency": 1, "paused": True}]
        )
        merges, warmup = index > 1 and rng.random() < 0.2, index == 0 and rng.random() < 0.3
        script.level(end, warmup=warmup, merges=merges, requests=rng.choice([None] * 5 + [9]), **setting)
        levels.append((end, end := end + rng.randrange(200, longest_level_ms, 10), setting))
    free = dict.fromkeys(range(5), 0)
    for start, stop, setting in levels:
        if "rate" in setting:
            for _ in range((stop - start) // 170):
                _random_request(script, rng, rng.randrange(start, stop, 10), NO_USER, end, grain)
        elif "paused" not in setting:
            for user in range(setting["concurrency"]):
                while (due := max(start, free[user])) < stop:
                    free[user] = _random_request(script, rng, due, user, end, grain)
        if rng.random() < 0.3:
            _random_request(script, rng, rng.randrange(start, stop, 10), LONG_PROMPT_USER, end, grain)
    for second in range(1, end // 1000 + 1):
        script.events.append(Pulse(us(1000 * second), 0, 10**6, rng.randrange(10**5), (rng.randrange(900), 40)))
        script.events.append(ServerReading(us(1000 * second), rng.randrange(5), 0, 0.5, second // 2))
    script.events.append(Notice(us(end // 2), "note", "Something happened."))
    return script.info, script.batch(end)


def _random_request(script, rng, due, user, run_end, grain):
    def wait(longest):
        return round(rng.uniform(0, longest) / grain) * grain

    sent = due + wait(12)
    at, outputs = sent + 10 + wait(rng.choice([100, 100, 900])), []
    outcome = rng.choice([OK] * 9 + [HUNG_UP, "truncated", "timeout", "http_429"])
    each, running, thinking = rng.choice([1, 1, 3]), rng.random() < 0.3, rng.choice([0, 0, 3])
    for index in range(0 if outcome == "http_429" else rng.randint(outcome == OK, 25)):
        at += wait(400 if rng.random() < 0.03 else 40)
        row = {"at": at, "chars": rng.randint(1, 7) * each, "running": running * each * (index + 1)}
        outputs.append(row | {"doubt": 15 * (rng.random() < 0.02), "reasoning": int(index < thinking)})
    end, length = at + wait(8), rng.randint(20, 3000)
    usage = Usage(length + 3, each * len(outputs), rng.choice([None, 0, 16])) if rng.random() < 0.8 else None
    if end >= run_end:
        outcome, end, outputs = CANCELLED, run_end, [row for row in outputs if row["at"] < run_end]
    script.request(
        due,
        outputs,
        sent=sent < run_end and sent,
        end=end,
        outcome=outcome,
        usage=usage if outcome == OK else None,
        user=user,
        class_index=rng.randrange(len(script.info.profile.classes)),
        length=length,
        turn=rng.randint(1, 2),
        message="Too many requests" * (outcome == "http_429"),
    )
    return end


def rows_of(outputs):
    return np.column_stack([outputs.column(name) for name in OUTPUT_COLUMNS]).tolist()
