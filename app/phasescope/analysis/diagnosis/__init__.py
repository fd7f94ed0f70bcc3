"""Which phase is slow, why, and what to try."""
