"""Says how to install an optional dependency that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Surrounds the imports that one of mempool's extras provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise ModuleNotFoundError(
            f"this needs {package}: run `pip install 'mempool[{extra}]'` "
            f"or `pip install {package}`",
            name=error.name,
        ) from error
