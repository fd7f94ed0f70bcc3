"""Moved."""

from phasescope.analysis.figures.intervals import change_between

__all__ = ["change_between"]
