"""The pool's figures as Prometheus metrics.

prometheus_client.REGISTRY.register(mempool.prometheus.Collector())
"""

import os
from collections.abc import Iterator

from mempool import _core
from mempool._extras import needs_extra
from mempool._stats import process_stats

with needs_extra("prometheus"):
    from prometheus_client import registry
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

__all__ = ["Collector"]

_OF_THE_PROCESS = {
    "resident_bytes": "Resident memory of the process, as the system counts it.",
    "native_bytes": "Live blocks that the pool serves to malloc's callers.",
}
# By the field of MemoryStats: the metric's kind, name and help.
_OF_EACH_DEVICE = {
    "current_usage": (GaugeMetricFamily, "array_bytes", "Live array data."),
    "peak_usage": (GaugeMetricFamily, "peak_array_bytes", "The most array data live at once."),
    "reserved_bytes": (GaugeMetricFamily, "reserved_bytes", "Memory that the pools hold."),
    "cached_bytes": (GaugeMetricFamily, "cached_bytes", "Idle memory kept for reuse."),
    "allocation_count": (CounterMetricFamily, "allocations", "Arrays and buffers made."),
    "total_allocated": (CounterMetricFamily, "allocated_bytes", "Bytes of all those made."),
    "reuse_count": (CounterMetricFamily, "reuses", "Allocations served from the cache."),
    "failure_count": (CounterMetricFamily, "failures", "Allocations refused."),
}


class Collector(registry.Collector):
    """Reports on the process that is scraped. The label `pid` keeps a server's workers apart."""

    def collect(self) -> Iterator[Metric]:
        pid, now = str(os.getpid()), process_stats()
        for name, description in _OF_THE_PROCESS.items():
            gauge = GaugeMetricFamily(f"mempool_{name}", description, labels=["pid"])
            gauge.add_metric([pid], getattr(now, name))
            yield gauge
        devices = {device.name: device.stats() for device in _core.devices()}
        for field, (kind, name, description) in _OF_EACH_DEVICE.items():
            metric = kind(f"mempool_{name}", description, labels=["pid", "device"])
            for device, stats in devices.items():
                metric.add_metric([pid, device], stats[field])
            yield metric
