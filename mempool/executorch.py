"""A memory planning pass for ExecuTorch, whose programs the stock runtime loads.

config = ExecutorchBackendConfig(memory_planning_pass=mempool.executorch.planning_pass())
program = edge.to_executorch(config)
"""

from collections.abc import Iterable
from typing import Any

from mempool._extras import needs_extra
from mempool._planning.models.sharing import operators_named
from mempool._planning.planner import check_search

with needs_extra("executorch"):
    from mempool._planning.runtimes.executorch_kernels import IN_PLACE_OPS
    from mempool._planning.runtimes.executorch_pass import PlanningPass

__all__ = ["IN_PLACE_OPS", "planning_pass"]


def planning_pass(
    *,
    reorder: bool = False,
    not_in_place: Iterable[str] = (),
    time_limit: float = 5.0,
    **options: Any,
) -> PlanningPass:
    """Return a `MemoryPlanningPass` that makes no arena larger than ExecuTorch's own does.

    `reorder` runs the operators in the order that needs the least memory. `not_in_place` takes
    operators off `IN_PLACE_OPS`, whose results may replace an operand. `time_limit` is the most
    seconds to search for each method. `options` are those of `MemoryPlanningPass`, such as
    `alloc_graph_input`, `share_mutable_buffers` and `alignment`.
    """
    check_search(time_limit, None, 0)
    refused = operators_named(not_in_place, IN_PLACE_OPS, "an operator that works in place")
    return PlanningPass(reorder, IN_PLACE_OPS - refused, time_limit, **options)
