"""Which server set-ups to try, in what order, and which of them won. It starts no process and reads no clock."""
