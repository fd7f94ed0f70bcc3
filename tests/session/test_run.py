"""A run as a value."""

import os
import threading
from dataclasses import replace

import pytest

from phasescope.errors import ServerError
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.session.run import Observer, execute
from phasescope.session.servers import SimulatedServer
from phasescope.session.spec import NewRecording, RunSpec
from tests.fake_server import FakeServer, until
from tests.program import children_of


def spec_for(url, *stages, **fields):
    profile = Profile(
        target=Target(url),
        classes=(RequestClass(output_tokens=3),),
        stages=stages or (Stage(Setting(2), requests=4),),
        ramp_s=0,
    )
    return RunSpec(profile, preflight=False, **fields)


def held_by_this_process():
    return {
        "processes": len(children_of(os.getpid())),
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/dev/fd")),  # noqa: PTH208
        "niceness": os.nice(0),
    }


class Impatient(Observer):
    def watch(self, run):
        raise KeyboardInterrupt


def test_one_process_executes_many_runs_and_keeps_nothing_of_them(tmp_path):
    with FakeServer() as server, FakeServer(lambda request: request.refuse(401, "who?"), pages={}) as refusing:
        spec = spec_for(server.url, workers=2, recording=NewRecording(tmp_path), with_rows=True)
        runs = [execute(spec)]
        before = held_by_this_process()  # with the one socket that keeps the kernel's time stamps switched on
        runs.append(execute(spec))
        simulated = execute(spec_for(None, server=SimulatedServer()))
        with pytest.raises(ServerError):
            execute(spec_for(refusing.url))
        with pytest.raises(KeyboardInterrupt):
            execute(replace(spec, recording=None, workers=1), Impatient())
        until(lambda: all(count <= before[name] for name, count in held_by_this_process().items()))
    assert [(run.summary.requests.ok, len(list(run.rows)), run.failure) for run in runs] == [(4, 4, None)] * 2
    assert {run.recording for run in runs} == set(tmp_path.iterdir())
    assert runs[0].recording != runs[1].recording
    assert (simulated.summary.target.simulated, simulated.summary.requests.ok) == (True, 4)
