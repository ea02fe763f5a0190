"""Makes Python's array programs faster, with the same results and about the same memory.

Call `mempool.install()`, or start the program with `mempool run program.py`.
"""

# __init__.pyi lists the public names. Each loads on first use: `mempool run` must start at once,
# and must not import NumPy before the program has set its thread counts.

__version__ = "0.2.0"

_homes: dict[str, str] = {}


def _public_names() -> dict[str, str]:
    """Return the module that defines each."""
    if not _homes:
        with open(__file__.rpartition(".")[0] + ".pyi", encoding="utf-8") as stub:
            imports = [line.split() for line in stub if line.startswith("from ")]
        _homes.update({words[3]: words[1] for words in imports})
    return _homes


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext mempool` calls."""
    from mempool._ipython import load

    load(shell)


def __getattr__(name: str) -> object:
    if name == "__all__":
        return sorted(_public_names())
    if name.startswith("_") or name not in _public_names():
        raise AttributeError(f"module 'mempool' has no attribute {name!r}")
    globals()[name] = getattr(__import__(_homes[name], fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_public_names(), "__version__"]
