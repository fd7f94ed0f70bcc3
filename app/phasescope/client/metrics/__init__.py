"""Reads the Prometheus pages of servers, routers and GPU exporters."""
