"""How workers share numbers that must not be used twice."""

_NUMBERS_OF_A_LATE_WORKER = 10**8


def own_numbers(worker: int, workers: int) -> range:
    """The workers that a run starts with take turns. One that joins later counts on from a number of its own."""
    if worker < workers:
        return range(worker, 2**62, workers)
    first = (worker - workers + 1) * _NUMBERS_OF_A_LATE_WORKER
    return range(first, first + _NUMBERS_OF_A_LATE_WORKER)
