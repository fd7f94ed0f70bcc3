import csv
import io

import pytest
from msgspec.structs import replace

from phasescope.profile.model import Profile
from phasescope.report.exports import csv_pieces
from phasescope.workload.trace import read_trace
from tests.finished_runs import mixed


def read(rows, **dialect):
    return list(csv.reader(io.StringIO("".join(csv_pieces(rows))), **dialect))


def test_every_request_has_a_row():
    rows = list(mixed().rows) * 10
    header, *cells = read(rows)
    assert len(cells) == len(rows)
    last = dict(zip(header, cells[0], strict=True))
    assert (float(last["ttft_ms"]), last["good"], last["connect_ms"]) == (rows[0].ttft_ms, "true", "")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a\n=1", "a;=1", 'a;"=1'])
@pytest.mark.parametrize("delimiter", ",;")
def test_no_formula_starts_a_cell(text, delimiter):
    rows = read([replace(next(iter(mixed().rows)), error=text, class_name=text)], delimiter=delimiter)
    assert len(rows) == 2
    assert not [cell for cell in rows[1] if cell.strip().startswith(tuple("=+-@"))]


def test_it_reads_back_as_a_trace(tmp_path):
    rows, path = list(mixed().rows), tmp_path / "requests.csv"
    path.write_text("".join(csv_pieces(rows)))
    trace = list(read_trace(Profile(trace=str(path)), lambda *notice: pytest.fail(str(notice))))
    assert [(each.input_tokens, each.output_tokens) for each in trace] == [
        (row.input_tokens, row.asked_output_tokens) for row in rows
    ]
