"""Starts the engine's workers."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from phasescope.engine.pool.local import LocalWorker, WorkerHandle


@contextmanager
def started_workers(flags: Mapping[str, Any]) -> Iterator[Sequence[WorkerHandle]]:
    if flags["ray"] is not None:
        from phasescope.engine.pool.ray.cluster import RayCluster

        with closing(RayCluster(flags["ray"].strip(), flags["workers"])) as cluster:
            yield cluster.workers()
        return
    with ExitStack() as stack:
        yield [stack.enter_context(closing(LocalWorker())) for _ in range(flags["workers"] or 1)]


def give_way_to_workers(workers: int, *, screen: bool) -> None:
    """With no core to itself, this process can catch up later and a worker cannot. A screen must still answer keys."""
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) <= workers:
        os.nice(8 if screen else 19)
