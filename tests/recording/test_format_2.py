"""Recordings of format 2 must go on opening whole.

`python -m tests.recording.test_format_2` makes the recording again, from made-up events.
"""

from pathlib import Path

from msgspec.structs import replace

from phasescope.batch import Batch
from phasescope.events import Due, GpuReading, Served, ServerReading
from phasescope.sources.recording.reader import open_recording
from phasescope.sources.results import read_results
from tests.scripted_runs import Script, record, ticks, us

RECORDING = Path(__file__).with_name("format_2.db")
TARGET = {"more_urls": ("http://127.0.0.1:2",), "replica_header": "X-Pod", "session_header": "X-Session"}


def fleet_run():
    script = Script().level(0, rate=10)
    for number in range(1, 41):
        due = 100 * number
        script.request(due, range(due + 50, due + 250, 10 + 10 * (number % 2)))
        script.events.append(Served(us(due + 1), number, f"decode-{number % 2}", "reply", "prefill-0"))
    for event in script.events:
        if type(event) is Due:
            event.conversation, event.opening = 2**63 + event.request // 2, 7
    for second in range(1, 5):
        at_us = us(1000 * second)
        script.events += [
            ServerReading(at_us, 2, 0, replicas=2, drafts=10 * second, accepted_tokens=15 * second),
            ServerReading(at_us, 1, 0, replica="decode-0", role="decode"),
            GpuReading(at_us, 0, 1, count=2, watts=600, compute_activity=0.5),
        ]
    profile = script.info.profile
    info = replace(script.info, profile=replace(profile, target=replace(profile.target, **TARGET)))
    return info, script.batch(4500)


def test_format_2_holds_the_events_that_it_was_made_from():
    info, batch = fleet_run()
    with open_recording(RECORDING) as recording:
        assert recording.info.profile.target == info.profile.target
        assert Batch.joined(list(recording.batches())).events == batch.events


def test_format_2_gives_each_replica_its_figures():
    (level,) = read_results(RECORDING).summary.levels
    decoding = {
        replica.name: round(replica.tpot_ms.p50) for replica in level.fleet.replicas if replica.role == "decode"
    }
    assert decoding == {"decode-0": 10, "decode-1": 20}


if __name__ == "__main__":
    RECORDING.unlink(missing_ok=True)
    made_info, made_batch = fleet_run()
    record(RECORDING, made_info, ticks(made_batch, every_us=500_000))
