"""When to send: pacing, the HTTP client, the preflight and worker processes."""
