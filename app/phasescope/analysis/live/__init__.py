"""Snapshots: one moment of a run, ready to draw."""
