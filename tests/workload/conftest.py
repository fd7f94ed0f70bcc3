import pytest

from phasescope.profile.model import Profile, RequestClass
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration
from phasescope.workload.trace import read_trace
from phasescope.workload.validate import check_files


@pytest.fixture
def warnings():
    return {}


@pytest.fixture
def notes():
    return []


@pytest.fixture
def load(tmp_path, warnings, notes):
    """A workload that sends this dataset."""

    def load(name, content, worker=0, workers=1, **fields):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        profile = Profile(seed=1, classes=(RequestClass(dataset=str(path), **fields),))
        notes[:] = check_files(profile).notes
        return Workload(profile, Calibration(), 1, worker, workers, warnings.__setitem__)

    return load


@pytest.fixture
def read(tmp_path, warnings, notes):
    """The rows of this trace."""

    def read(content, name="t.csv", **fields):
        path = tmp_path / name
        path.write_text(content, encoding="utf-8")
        profile = Profile(trace=str(path), **fields)
        notes[:] = check_files(profile).notes
        return list(read_trace(profile, warnings.__setitem__))

    return read
