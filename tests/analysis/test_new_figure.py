"""The recipe in docs/architecture.md, followed in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import phasescope
from tests.analysis.test_gate import run
from tests.scripted_runs import record

LINES = """
    END_TO_END.figure("p90", 1, headline=True, gated=True),
    ITL.figure("p90", 9, gated=True),
"""
SCRIPT = """
from pathlib import Path
from phasescope.analysis.compare.comparison import compare_runs
from phasescope.report.comparison import comparison_table
from phasescope.report.page.run import run_page
from phasescope.report.summary import summary_table
from phasescope.sources.results import read_for_comparison, read_results

results = read_results(Path("a.db"))
assert "p90" in summary_table(results.summary, 80)
assert "E2E p90" in run_page(results.summary, results.snapshot)
runs = [read_for_comparison(Path(name), None, with_requests=True) for name in ("a.db", "b.db")]
print(comparison_table(compare_runs(runs, 0.1), runs, 200))
"""


def test_one_line_puts_a_figure_in_the_table_the_page_the_comparison_and_the_gate(tmp_path):
    package = shutil.copytree(Path(phasescope.__file__).parent, tmp_path / "phasescope")
    catalog = package / "analysis" / "figures" / "catalog.py"
    catalog.write_text(catalog.read_text("utf-8").replace("\nFIGURES = (\n", "\nFIGURES = (" + LINES), "utf-8")
    for name, script in (("a.db", run()), ("b.db", run(2))):
        record(tmp_path / name, script.info, [script.batch(30_000)])
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONUTF8": "1"}
    said = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, encoding="utf-8")
    assert "B at 4 users: E2E p90 " in said and "B at 4 users: ITL p90 " in said
