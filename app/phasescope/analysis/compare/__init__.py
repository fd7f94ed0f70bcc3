"""Levels and runs held against each other."""
