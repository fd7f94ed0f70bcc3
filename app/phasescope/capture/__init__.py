"""An application's own traffic: passed on to its server, shown, and kept as a workload."""
