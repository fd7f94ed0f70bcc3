"""A server's Prometheus page as one reading. No I/O, no clock."""
