"""The server's steps, seen from outside, and where they say that each wait and each gap went. No I/O and no clock."""
