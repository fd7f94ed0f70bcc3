"""Counters to the figures that users see, with their marks and confidence intervals."""
