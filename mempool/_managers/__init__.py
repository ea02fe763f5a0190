"""Lets tensors whose lifetimes are declared, and never overlap, share memory."""

from mempool._managers.group import MemoryGroup
from mempool._managers.lifetimes import BlobLifetimeManager, OffsetLifetimeManager
from mempool._managers.memory_manager import MemoryManager
from mempool._managers.on_demand import OnDemandManager
from mempool._managers.tensor import ManagedTensor

__all__ = [
    "BlobLifetimeManager",
    "ManagedTensor",
    "MemoryGroup",
    "MemoryManager",
    "OffsetLifetimeManager",
    "OnDemandManager",
]
