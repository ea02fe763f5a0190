"""Writes reference.md from the docstrings of the public names: `python docs/write_reference.py`."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

import mempool

OPENING = """# Reference

Every public name, with its docstring. `python docs/write_reference.py` writes this page.
"""


def public_objects() -> Iterator[tuple[str, object]]:
    for name in mempool.__all__:
        yield f"mempool.{name}", getattr(mempool, name)
    for found in pkgutil.iter_modules(mempool.__path__):
        if found.name.startswith(("_", "lib")):
            continue
        module = importlib.import_module(f"mempool.{found.name}")
        for name, value in vars(module).items():
            if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__:
                yield f"{module.__name__}.{name}", value


def parameters(function: object) -> str:
    """Return them without annotations, which a reader's editor shows better."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    plain = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return re.sub(r"<class '(\w+)'>", r"\1", str(inspect.Signature(plain)))


def own_docstring(value: object) -> str:
    """An inherited one would be another project's."""
    return inspect.cleandoc(value.__doc__ or "")


def members(owner: type) -> Iterator[str]:
    fields = {*getattr(owner, "__dataclass_fields__", ()), *getattr(owner, "_fields", ())}
    ours = [base for base in owner.__mro__ if base.__module__.startswith("mempool")]
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        if name.startswith("_") or name in fields:
            continue
        value = getattr(owner, name, None)
        is_described = callable(value) or inspect.isdatadescriptor(value)
        text = " ".join(own_docstring(value).split()) if is_described else ""
        yield f"- `{name}{parameters(value)}`" + (f": {text}" if text else "")


def section(name: str, value: object) -> str:
    takes_ours = not isinstance(value, type) or any(
        {"__init__", "__new__"} & {*vars(base)}
        for base in value.__mro__
        if base.__module__.startswith("mempool")
    )
    is_enumeration = hasattr(value, "__members__")
    call = parameters(value) if takes_ours and not is_enumeration else ""
    parts = [f"## `{name}`", f"    {name}{call}" if call else "", own_docstring(value)]
    if isinstance(value, type):
        parts.append("\n".join(members(value)))
    return "\n\n".join(filter(None, parts)) + "\n"


def page() -> str:
    return "\n".join([OPENING, *(section(*each) for each in public_objects())])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
