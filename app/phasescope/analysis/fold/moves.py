"""Requests that were in flight when the operator moved the dial.

A schedule keeps a level's load on until its requests have ended, but a move takes effect at once. The rest of these
answers streams under another load, which is not their level's doing. So their pace is taken up to the move, as it would
be if the run had stopped there.
"""

import numpy as np

from phasescope.analysis.fold.columns import NONE, rounded
from phasescope.analysis.fold.request import ROW, Requests
from phasescope.analysis.fold.request_log import RequestLog


def note_move(log: RequestLog, at_us: int) -> None:
    table = log.table
    in_flight = log.rows_of(log.in_flight)
    rows = in_flight[~table.moved[in_flight]]
    table.moved_us[rows] = at_us
    table.events_at_move[rows] = table.events[rows]
    table.last_at_move_us[rows] = table.last_us[rows]
    table.longest_gap_at_move_us[rows] = table.longest_gap_us[rows]


def until_move(requests: Requests) -> Requests:
    """Credited requests, with the streams of those that saw a move cut off there."""
    rows = requests.moved.nonzero()[0]
    if not len(rows):
        return requests
    cut = requests[np.arange(len(requests))]
    events = cut.events_at_move[rows]
    share_of_gaps = np.maximum(0, events - 1) / np.maximum(1, cut.events[rows] - 1)
    cut.later_tokens[rows] = rounded(cut.later_tokens[rows] * share_of_gaps)
    cut.events[rows] = events
    cut.first_us[rows[events == 0]] = NONE
    cut.last_us[rows] = cut.last_at_move_us[rows]
    cut.longest_gap_us[rows] = cut.longest_gap_at_move_us[rows]
    cut.ended_us[rows] = cut.moved_us[rows]
    cut.ok[rows] = False
    for row, count in zip(rows.tolist(), events.tolist(), strict=True):
        cut.outputs[row] = cut.outputs[row][: count * ROW.itemsize]
    return cut
