"""A worker process, which sends requests and times their replies."""
