"""One HTTP request and its timed reply."""
