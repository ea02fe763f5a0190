"""Lends arrays, takes them back, and keeps tables of both."""

from mempool._tensors.resource_manager import ResourceManager, global_manager
from mempool._tensors.tables import TensorStatus
from mempool._tensors.views import BufferResource

__all__ = ["BufferResource", "ResourceManager", "TensorStatus", "global_manager"]
