"""Packs buffers with known lifetimes into the smallest space."""

from mempool._planning.lifetimes import Lifetime
from mempool._planning.planner import CapacityError, MemoryAffinity, Plan, plan

__all__ = ["CapacityError", "Lifetime", "MemoryAffinity", "Plan", "plan"]
