"""Runs a tuning experiment: starts each server, searches it and ends it."""
