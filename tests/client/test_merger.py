from phasescope.batch import Batch, Outputs
from phasescope.client.pool.merger import Merger
from phasescope.events import Finished, Sent


def report(watermark_us, *times_us):
    outputs = Outputs.of_rows([(0, at_us, 1, 0, 0, 0) for at_us in times_us])
    return Batch(watermark_us, [Sent(at_us, 0) for at_us in times_us], outputs)


def times(batch):
    assert sorted(batch.outputs.at_us) == [event.at_us for event in batch.events if isinstance(event, Sent)]
    return [event.at_us for event in batch.events]


def test_events_wait_for_the_slowest_worker_and_come_in_order():
    merger = Merger(2)
    merger.add(0, report(100, 10, 90, 120))
    assert merger.release() is None
    merger.add(1, report(50, 5, 40))
    assert times(merger.release()) == [5, 10, 40]
    merger.insert(Finished(95))
    merger.add(1, report(200, 60))
    assert times(merger.release()) == [60, 90, 95]


def test_a_worker_that_is_gone_holds_nothing_back():
    merger = Merger(2)
    merger.add(0, report(30, 20, 35))
    merger.add(1, report(100, 70))
    assert merger.retire(0) == 30
    assert times(merger.release()) == [20, 35, 70]


def test_forty_workers_make_no_more_batches_than_a_few():
    merger, released = Merger(40), []
    for at_us in range(1, 401):  # ten rounds of reports
        merger.add(at_us % 40, report(at_us, at_us))
        released += filter(None, [merger.release()])
    assert len(released) <= 10
    assert [at_us for batch in released for at_us in times(batch)] == list(range(1, merger.released_us + 1))
    assert merger.released_us >= 400 - 80
