"""Plans a function's temporaries by watching it run."""

from mempool._planned.decorator import planned

__all__ = ["planned"]
