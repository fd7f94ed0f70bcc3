"""Events to counters: the one pass over a run that every figure comes from."""
