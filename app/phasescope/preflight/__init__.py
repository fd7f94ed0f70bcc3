"""Requests outside any run, which learn about the server and time it when idle."""
