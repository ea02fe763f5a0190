"""Measures where an array's non-zeros lie, and what sparse formats would save."""

from mempool._sparsity.advice import recommend_optimizations
from mempool._sparsity.analysis import SparsityAnalysis
from mempool._sparsity.measure import analyze_sparsity

__all__ = ["SparsityAnalysis", "analyze_sparsity", "recommend_optimizations"]
