"""Options: workers and site code."""

from dataclasses import dataclass

from .schema import integer, number, option


@dataclass(frozen=True)
class WorkersConfig:
    """Workers and site code"""

    cores: int = option(
        0, integer(), "How many renders compute at once. 0 is one for each core.", name="tmaster.workers.cores"
    )
    most: int = option(
        0,
        integer(),
        "The most worker processes, counting those that wait on something slow. 0 is 30 more than `cores`.",
        name="tmaster.limits.workers",
    )
    idle_seconds: float = option(
        60, number(1), "Seconds after which an idle worker leaves.", name="tmaster.workers.idle_seconds"
    )
    waiting: int = option(
        20_000, integer(1), "Calls that may wait for a worker. More are refused.", name="tmaster.limits.worker_queue"
    )
    deadline: float = option(120, number(0.1), "Seconds that a render may take.", name="tmaster.limits.render_seconds")
    memory_mb: int = option(
        1024,
        integer(),
        "MiB of memory that a worker, and each command that it runs, may take. 0 is no limit.",
        name="tmaster.limits.worker_memory_mb",
    )
