"""Moved."""

from phasescope.report.summary import summary_table

__all__ = ["summary_table"]
