"""Writes reference.md from the docstrings of the public names: `python docs/write_reference.py`."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import mempool

OPENING = """# Reference

Every public name, with its docstring. `python docs/write_reference.py` writes this page.
"""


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


def sections_from_source(path: Path) -> Iterator[str]:
    """These modules need other packages, and so are read but not imported."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            yield f"## `mempool.{path.stem}.{node.name}`\n\n{ast.get_docstring(node)}\n"


def page() -> str:
    sections = [section(f"mempool.{name}", getattr(mempool, name)) for name in mempool.__all__]
    for path in sorted(Path(mempool.__file__).parent.glob("[!_]*.py")):
        sections += sections_from_source(path)
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
