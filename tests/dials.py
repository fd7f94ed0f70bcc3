"""A dial and a player with no server: the simulator's scheduler in virtual time, through the real fold."""

import heapq
import itertools
import math
import random
from pathlib import Path

from msgspec.structs import replace

from phasescope import events
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.snapshot import ViewOptions
from phasescope.batch import Batch, Outputs
from phasescope.prediction.virtual_run import readings_of
from phasescope.profile.model import Profile, RequestClass, Setting, Slo, Stage, Target, Uniform
from phasescope.servers.simulator import DEFAULTS, SLOW_REPLICA, fleet_switches_of, switches_of, with_switches
from phasescope.session.control import Position, Status
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.simulator.request import Request
from tests.scripted_runs import rows_of

LONG_PROMPT_TOKENS = 16_000
CHAT = RequestClass("chat", 9, Uniform(64, 512), Uniform(32, 128))
RAG = RequestClass("rag", 1, Uniform(2000, 6000), Uniform(32, 64))


def _us(seconds):
    return round(seconds * 1e6)


class _Viewer:
    def __init__(self, info):
        self.info, self.view_options, self.state = info, ViewOptions(), Status()
        self._refold([])

    def snapshot(self):
        self._snapshot = self._snapshot or self._snapshots.snapshot(self.view_options)
        return self._snapshot

    def status(self):
        return self.state

    def look(self, view_options):
        self.view_options, self._snapshot = view_options, None

    def _refold(self, batches):
        self._fold = Fold(self.info)
        self._snapshots, self._snapshot = SnapshotBuilder(self._fold), None
        if batches:
            self._fold.add(Batch.joined(batches))


class VirtualDial(_Viewer):
    """Time passes only in `run`. With `replicas` in its config, it is a demo of a fleet."""

    def __init__(
        self,
        users=8,
        *,
        classes=(CHAT,),
        slo=None,
        hardware=LLAMA_70B,
        model="sim-70b",
        server="simulator",
        config=DEFAULTS,
    ):
        def idle(tokens):
            fleet, request = Fleet(config, hardware), Request(0, tokens, 2)
            fleet.submit(request)
            fleet.advance(600)
            return request.token_times_s

        first_s, second_s = idle(8)
        prefill = tuple((tokens, idle(tokens)[0] * 1000) for tokens in (128, 512, 2048, LONG_PROMPT_TOKENS))
        timings = events.IdleTimings(first_s * 1000, 8, prefill, (second_s - first_s) * 1000, 0)
        profile = Profile("chat", "", Target("http://127.0.0.1:8000", model), slo or Slo(), classes)
        super().__init__(events.RunInfo(profile, server=server, idle=timings))
        self.calls, self.batches = [], []
        self._scheduler, self._random = Fleet(config, hardware), random.Random(1)
        self._ids, self._events, self._outputs = itertools.count(), [], []
        self._flights, self._due, self._users = {}, [], set()
        switches = switches_of(config) | (fleet_switches_of(config) if config.replicas else {})
        self.turn(Setting(concurrency=users, simulator=switches if server == "simulator" else {}))

    def setting(self):
        return self._setting

    def turn(self, setting):
        self._setting, now_s = setting, self._scheduler.now_s
        self._scheduler.configure(with_switches(self._scheduler.config, setting.simulator))
        if SLOW_REPLICA in setting.simulator:
            self._scheduler.slow_down(setting.simulator[SLOW_REPLICA])
        self.emit(events.LevelBegan, Stage(setting), by_hand=True)
        for user in range(self._wanted_users()):
            if user not in self._users:
                self._users.add(user)
                heapq.heappush(self._due, (now_s + self._random.random(), user))
        if setting.rate and events.NO_USER not in self._users:
            self._users.add(events.NO_USER)
            heapq.heappush(self._due, (now_s, events.NO_USER))

    def mark(self):
        self.turn(self._setting)

    def drop_long_prompt(self):
        self._send(events.LONG_PROMPT_USER)
        return LONG_PROMPT_TOKENS

    def sweep(self):
        self.calls.append("sweep")

    def search(self):
        self.calls.append("search")

    def save_profile(self):
        return Path.cwd() / "runs" / "saved.toml"

    def emit(self, kind, *fields, **named):
        self._events.append(kind(_us(self._scheduler.now_s) + 1, *fields, **named))

    def refuse(self, kind, message):
        request = next(self._ids)
        self.emit(events.Due, request, events.NO_USER, 0, 100, 10)
        self.emit(events.Sent, request)
        self.emit(events.Ended, request, kind, message)

    def run(self, seconds, **changes):
        if changes:
            self.turn(replace(self._setting, **changes))
        scheduler = self._scheduler
        until_s, reading_s = scheduler.now_s + seconds, math.floor(scheduler.now_s) + 1
        while (now_s := min(self._due[0][0] if self._due else math.inf, scheduler.next_event_s, reading_s)) <= until_s:
            for request in scheduler.advance(now_s):
                self._receive(request)
            while self._due and self._due[0][0] <= now_s:
                self._arrive(heapq.heappop(self._due)[1])
            if now_s == reading_s:
                reading_s += 1
                if self.info.server:
                    untold = dict.fromkeys(("cache_hits", "cache_queries", "queue_s", "prefill_s"))
                    self._events += [replace(each, **untold) for each in readings_of(scheduler, _us(now_s) + 1, {}, {})]
        scheduler.advance(until_s)
        batch, rest = Batch(0, self._events, Outputs.of_rows(self._outputs)).split(_us(until_s))
        self._events, self._outputs, self._snapshot = rest.events, rows_of(rest.outputs), None
        self.batches.append(batch)
        self._fold.add(batch)
        return self

    def _wanted_users(self):
        return 0 if self._setting.paused or self._setting.open_loop else self._setting.concurrency

    def _arrive(self, user):
        if user == events.NO_USER and self._setting.rate and not self._setting.paused:
            heapq.heappush(self._due, (self._scheduler.now_s + self._random.expovariate(self._setting.rate), user))
            self._send(user)
        elif 0 <= user < self._wanted_users():
            self._send(user)
        else:
            self._users.discard(user)

    def _send(self, user):
        classes, number = self.info.profile.classes, next(self._ids)
        index = self._random.choices(range(len(classes)), [each.weight for each in classes])[0]
        prompt, answer = (
            self._random.randint(ends.min, ends.max)
            for ends in (classes[index].input_tokens, classes[index].output_tokens)
        )
        request = Request(
            self._scheduler.now_s, LONG_PROMPT_TOKENS if user == events.LONG_PROMPT_USER else prompt, answer
        )
        self._flights[request] = (number, user, 0)
        self.emit(events.Due, number, user, index, request.prompt_tokens, answer)
        self.emit(events.Sent, number)
        self._scheduler.submit(request)
        if request.replica:
            self.emit(events.Served, number, request.replica, prefill_replica=request.prefill_replica)

    def _receive(self, request):
        if request not in self._flights:
            return
        number, user, seen = self._flights[request]
        self._outputs += [(number, _us(at_s) + 1, 4, 0, 0, 0) for at_s in request.token_times_s[seen:]]
        self._flights[request] = (number, user, len(request.token_times_s))
        if request.finished:
            del self._flights[request]
            self.emit(events.Ended, number, events.OK, usage=events.Usage(request.prompt_tokens, request.output_tokens))
            if user >= 0:
                heapq.heappush(self._due, (self._scheduler.now_s, user))


class StillPlayer(_Viewer):
    """What a dial did, at whichever moment is sought. It never moves by itself."""

    def __init__(self, dial):
        super().__init__(dial.info)
        self._whole = Batch.joined(dial.batches)
        self._level_ends_s = [level.start_s + level.duration_s - 1e-3 for level in dial.snapshot().levels]
        self._length_s, self._speed, self._paused = self._whole.watermark_us / 1e6, 1, False
        self.seek(0)

    def position(self):
        return Position(self._at_s, self._length_s, self._speed, self._paused)

    def play(self, *, paused, speed):
        self._paused, self._speed = paused, speed

    def seek(self, at_s):
        self._at_s = at_s
        self._refold([self._whole.split(_us(at_s))[0]])

    def jump(self, levels):
        ends_s = [end_s for end_s in self._level_ends_s if (end_s - self._at_s) * levels > 0]
        if ends_s:
            self.seek(ends_s[0 if levels > 0 else -1])


def past_the_batch_limit(seconds=8, **options):
    """The demo's story, up to the queue."""
    dial = VirtualDial(8, **options).run(seconds)
    for users in (16, 32, 64):
        dial.run(seconds, concurrency=users)
    return dial
