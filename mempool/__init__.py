"""A memory pool that makes NumPy programs faster, with the same results.

Call `mempool.install()`, or start the program with `mempool run program.py`.
"""

# Names load on first use, and typing is not imported: `mempool run` must start at once,
# and must not import NumPy before the program has set its thread counts.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mempool._allocator import Allocator, SystemAllocator
    from mempool._core import Buffer
    from mempool._errors import OutOfMemoryError
    from mempool._install import install, uninstall
    from mempool._managers import (
        BlobLifetimeManager,
        ManagedTensor,
        MemoryGroup,
        MemoryManager,
        OffsetLifetimeManager,
        OnDemandManager,
    )
    from mempool._planned import planned
    from mempool._planning import CapacityError, Lifetime, MemoryAffinity, Plan, plan
    from mempool._planning.linking import get_include, get_library
    from mempool._planning.models import ModelPlan, plan_model
    from mempool._pool import Pool, default_pool
    from mempool._sparsity import SparsityAnalysis, analyze_sparsity, recommend_optimizations
    from mempool._stats import MemoryStats, ProcessStats, process_stats, reset_stats, stats
    from mempool._tensors import BufferResource, ResourceManager, TensorStatus, global_manager
    from mempool._tracing import GraphNode, NodeKind, Span, Trace, span, trace
    from mempool._trim import trim

__version__ = "0.1.0"
__all__ = [
    "Allocator",
    "BlobLifetimeManager",
    "Buffer",
    "BufferResource",
    "CapacityError",
    "GraphNode",
    "Lifetime",
    "ManagedTensor",
    "MemoryAffinity",
    "MemoryGroup",
    "MemoryManager",
    "MemoryStats",
    "ModelPlan",
    "NodeKind",
    "OffsetLifetimeManager",
    "OnDemandManager",
    "OutOfMemoryError",
    "Plan",
    "Pool",
    "ProcessStats",
    "ResourceManager",
    "Span",
    "SparsityAnalysis",
    "SystemAllocator",
    "TensorStatus",
    "Trace",
    "analyze_sparsity",
    "default_pool",
    "get_include",
    "get_library",
    "global_manager",
    "install",
    "plan",
    "plan_model",
    "planned",
    "process_stats",
    "recommend_optimizations",
    "reset_stats",
    "span",
    "stats",
    "trace",
    "trim",
    "uninstall",
]

_HOMES = {
    "_allocator": ("Allocator", "SystemAllocator"),
    "_core": ("Buffer",),
    "_errors": ("OutOfMemoryError",),
    "_install": ("install", "uninstall"),
    "_managers": (
        "BlobLifetimeManager",
        "ManagedTensor",
        "MemoryGroup",
        "MemoryManager",
        "OffsetLifetimeManager",
        "OnDemandManager",
    ),
    "_planned": ("planned",),
    "_planning": ("CapacityError", "Lifetime", "MemoryAffinity", "Plan", "plan"),
    "_planning.linking": ("get_include", "get_library"),
    "_planning.models": ("ModelPlan", "plan_model"),
    "_pool": ("Pool", "default_pool"),
    "_sparsity": ("SparsityAnalysis", "analyze_sparsity", "recommend_optimizations"),
    "_stats": ("MemoryStats", "ProcessStats", "process_stats", "reset_stats", "stats"),
    "_tensors": ("BufferResource", "ResourceManager", "TensorStatus", "global_manager"),
    "_tracing": ("GraphNode", "NodeKind", "Span", "Trace", "span", "trace"),
    "_trim": ("trim",),
}


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext mempool` calls."""
    from mempool._ipython import load

    load(shell)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(__import__(f"mempool.{home}", fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module 'mempool' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


del TYPE_CHECKING
