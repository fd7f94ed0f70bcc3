"""Moved."""

from phasescope.report.comparison import comparison_table

__all__ = ["comparison_table"]
