"""Finished runs of the simulator's scheduler in virtual time, through the real fold."""

from functools import cache

from phasescope import events
from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.fold.fold import Fold
from phasescope.batch import Batch
from phasescope.profile.model import Slo
from phasescope.sources.recording.writer import Recorder
from phasescope.sources.results import results_of
from tests.dials import CHAT, RAG, VirtualDial

HOSTILE = "=1+1 <script>alert(1)</script> \x1b[2J"


def sweep(first, *later, seconds=8, **options):
    dial = VirtualDial(first, **options).run(seconds)
    for users in later:
        dial.run(seconds, concurrency=users)
    return dial


def finished(dial):
    dial.emit(events.Finished)
    return dial.run(0.001)


def results(dial):
    collector = RowCollector()
    fold = Fold(dial.info, collector)
    fold.add(Batch.joined(finished(dial).batches))
    return results_of(fold, collector=collector)


def record(dial, path):
    recorder = Recorder(path, dial.info)
    for batch in finished(dial).batches:
        recorder.add(batch)
    recorder.close()
    return str(path)


def refusing(users=2, **options):
    """Every request fails."""
    dial = VirtualDial(users, **options)
    dial._due.clear()
    for _ in range(3):
        dial.refuse("http_500", HOSTILE)
    return dial.run(2)


@cache
def mixed():
    return results(sweep(2, 8, 32, 64, seconds=16, classes=(CHAT, RAG), slo=Slo(ttft_ms=1000, stall_ms=900)))
