"""Pools the arrays of Dask's workers.

client.register_plugin(mempool.dask.MempoolPlugin())
"""

from dataclasses import dataclass, field
from typing import Any, SupportsIndex

from distributed import Client, Worker, WorkerPlugin

from mempool._install import holders, install, uninstall
from mempool._pool import default_pool
from mempool._sizes import parse_size
from mempool._stats import MemoryStats

__all__ = ["MempoolPlugin", "stats"]


class MempoolPlugin(WorkerPlugin):
    """Installs the pool in every worker, those that join later included.

    `limit` caps the live array bytes of each worker's process.
    """

    name = "mempool"

    def __init__(self, limit: SupportsIndex | str | None = None) -> None:
        self.limit = None if limit is None else parse_size(limit, "limit")

    def setup(self, worker: Worker) -> None:
        if not _process.workers:
            _process.was_installed = install in holders["cpu"]
            _process.previous_limit = default_pool().limit
        _process.workers.add(worker.id)
        pool = install(limit=self.limit)

        # A worker spills and pauses by this reading of its process's memory. So the cache is
        # given back before any reading high enough for that.
        read_memory = worker.monitor.get_process_memory

        def read_memory_without_idle_cache() -> int:
            memory = read_memory()
            if memory <= _first_threshold(worker.memory_manager):
                return memory
            pool.trim()
            return read_memory()

        worker.monitor.get_process_memory = read_memory_without_idle_cache  # type: ignore[method-assign]

    def teardown(self, worker: Worker) -> None:
        vars(worker.monitor).pop("get_process_memory", None)
        _process.workers.discard(worker.id)
        if not _process.workers:
            default_pool().limit = _process.previous_limit
            if not _process.was_installed:
                uninstall("cpu")


@dataclass
class _Process:
    """Workers that are threads of one process share its pool, and leave it as they found it."""

    workers: set[str] = field(default_factory=set)
    was_installed: bool = False
    previous_limit: int | None = None


_process = _Process()


def _first_threshold(manager: Any) -> float:
    fractions = (
        manager.memory_target_fraction,
        manager.memory_spill_fraction,
        manager.memory_pause_fraction,
    )
    return float(manager.memory_limit or "inf") * float(min(filter(None, fractions), default=1))


def _worker_stats() -> MemoryStats:
    return default_pool().stats()


def stats(client: Client) -> dict[str, MemoryStats]:
    """Return the statistics of each worker's pool, by the worker's address."""
    return dict(client.run(_worker_stats))
