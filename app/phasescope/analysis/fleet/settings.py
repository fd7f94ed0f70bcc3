"""What a server's reported settings say of each replica, since a router may pass on those of only one."""

from msgspec.structs import replace

from phasescope.servers.config import SchedulerConfig


def covers(config: SchedulerConfig, replicas: int) -> bool:
    return (config.replicas or 1) >= replicas


def of_the_fleet(config: SchedulerConfig, replicas: int, prefill_workers: int) -> SchedulerConfig:
    """`replicas` stream the answers. Sizes that not all of them reported are unknown."""
    if not covers(config, replicas + prefill_workers * (not config.prefill_pool)):
        config = replace(config, replicas=None, batch_limit=None, chunk_tokens=None, cache_tokens=None)
    if prefill_workers:
        return replace(config, replicas=replicas, prefill_workers=prefill_workers)
    return replace(config, replicas=max(replicas, config.replicas or 1))


def of_one_replica(config: SchedulerConfig, replicas: int, prefill_workers: int) -> SchedulerConfig:
    config = of_the_fleet(config, replicas, prefill_workers)
    return replace(config, replicas=1, prefill_workers=config.prefill_pool or None)


def with_limit_unless_passed(config: SchedulerConfig, largest_batch: int) -> SchedulerConfig:
    """One name may stand for several engines."""
    return config if largest_batch <= (config.batch_limit or 0) else replace(config, batch_limit=None)
