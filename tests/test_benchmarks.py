"""The code that the suite does not run still imports, so that a move in the source cannot leave it behind."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("tests/bench", "tests/real", "screenshots")
NEED_OTHER_PACKAGES = {"make_gguf.py"}
SCRIPTS = [
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in sorted((ROOT / folder).glob("*.py"))
    if path.name not in NEED_OTHER_PACKAGES
]


@pytest.mark.parametrize("path", SCRIPTS, ids=str)
def test_it_imports(path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "screenshots")  # its scripts are run by their path, and import each other
    assert importlib.import_module(".".join(path.with_suffix("").parts)).__file__ == str(ROOT / path)
