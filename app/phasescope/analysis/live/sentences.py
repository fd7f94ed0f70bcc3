"""Moved."""

from phasescope.analysis.sentences import slow_cause_text

__all__ = ["slow_cause_text"]
