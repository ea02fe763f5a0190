from collections.abc import Callable
from typing import Any, TypeVar

_Self = TypeVar("_Self")

class Scope:
    def __enter__(self: _Self) -> _Self: ...
    def _enter_or_undo(self: _Self, *arguments: Any) -> _Self: ...
    def __exit__(
        self,
        error_type: type[BaseException] | None = None,
        error: object = None,
        traceback: object = None,
    ) -> None: ...

class AllocatorScope:
    def __enter__(self: _Self) -> _Self: ...
    def __exit__(self, *exception: object) -> None: ...

def call_outside_cupy_scopes(function: Callable[..., object], *arguments: object) -> object: ...
