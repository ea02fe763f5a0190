"""Where C and C++ programs find the planner."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def get_include() -> str:
    """Return the folder to give the compiler for `#include <mempool/plan.h>`."""
    return str(_PACKAGE / "include")


def get_library() -> str:
    """Return the path of the shared library that holds the planner. It needs no Python."""
    return str(_PACKAGE / "libmempool.so")
