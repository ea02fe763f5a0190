from collections.abc import Callable
from typing import Any, final

from mempool._core.pool import RawPool

REPLAY_PLANS: int

@final
class FinishedCall:
    @property
    def fingerprint(self) -> int: ...
    @property
    def as_planned(self) -> bool: ...
    @property
    def planned_calls_before(self) -> int: ...
    @property
    def can_be_planned(self) -> bool: ...
    def temporaries(self) -> tuple[int, bytes]: ...
    def adopt(self, ranges: bytes, placement: object) -> None: ...

@final
class Replay:
    def __new__(cls, review: Callable[[FinishedCall], bool]) -> Replay: ...
    @property
    def placement(self) -> Any: ...
    @property
    def plans_made(self) -> int: ...
    def counts(self) -> dict[str, int]: ...

class PlannedFunction:
    def __init__(
        self,
        function: Callable[..., object],
        default_pool: RawPool,
        on_host: Replay,
        on_cuda: Replay,
    ) -> None: ...
