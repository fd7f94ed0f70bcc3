"""A model of an inference server's scheduler, behind a real HTTP server."""
