import gc
import sys

import pytest

from phasescope.host import keep_numpy_to_one_thread
from tests.forking import Forks
from tests.program import Program, clean_environment

keep_numpy_to_one_thread()
gc.set_threshold(30_000)  # as the program does
sys.dont_write_bytecode = False  # compiling the source and the tests takes longer than most tests


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def forks():
    forks = Forks(clean_environment() | {"OPENBLAS_NUM_THREADS": "1"})
    yield forks
    forks.close()


@pytest.fixture
def phasescope(tmp_path, forks):
    program = Program(tmp_path, forks)
    yield program
    program.end_all()
