from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

MAX_BUFFERS: int
MAX_USES: int
MAX_THREADS: int
NONE: int
FOLLOWS: int
READS: int
WRITES: int
OVERWRITES: int

class SizesOverflow(Exception): ...
class FixedOffsetsClash(Exception): ...

def solve(
    buffers: NDArray[np.int64],
    uses: NDArray[np.int64],
    as_blobs: bool,
    capacity: int,
    time_limit: float,
    threads: int,
    seed: int,
    progress: Callable[[int, int], object] | None,
) -> tuple[
    NDArray[np.int64], NDArray[np.int64] | None, NDArray[np.int64] | None, int, int, int
]: ...
def order(
    node_count: int,
    sizes: NDArray[np.int64],
    edges: NDArray[np.int64],
    time_limit: float,
    seed: int,
    progress: Callable[[int, int], object] | None,
) -> tuple[list[int], bool]: ...
