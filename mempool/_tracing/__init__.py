"""Records where the bytes went, and reports on it. Importing this does not import NumPy."""

from mempool._tracing.records import GraphNode, NodeKind
from mempool._tracing.spans import Span, span
from mempool._tracing.traces import Trace, trace

__all__ = ["GraphNode", "NodeKind", "Span", "Trace", "span", "trace"]
