"""Builds records from parsed JSON, checking every value against the records' annotations."""

import dataclasses
import inspect
import reprlib
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

Decoder = Callable[[Any], Any]

_SCALARS = {int: "a whole number from 0 to 2**64", float: "a fraction", str: "text", bool: "a flag"}


class Mismatch(ValueError):
    """A value of the wrong kind. `path` grows as the error passes each container."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def __str__(self) -> str:
        return f"{self.path.lstrip('.') or 'the top level'} {self.problem}"


def _expected(description: str, value: object) -> Mismatch:
    return Mismatch(f"should be {description}, but is {reprlib.repr(value)}")


def _inside(step: str | int, decode: Decoder, value: object) -> Any:
    try:
        return decode(value)
    except Mismatch as error:
        error.path = (f"[{step}]" if isinstance(step, int) else f".{step}") + error.path
        raise


@cache
def decoder(kind: Any) -> Decoder:
    """Return the function that turns JSON values into `kind`, or raises Mismatch."""
    if kind in _SCALARS:
        return _scalar(kind)
    if get_origin(kind) in (Union, UnionType):
        present = decoder(get_args(kind)[0])
        return lambda value: None if value is None else present(value)
    if get_origin(kind) is tuple:
        return _sequence(decoder(get_args(kind)[0]))
    if issubclass(kind, Enum):
        return _member(kind)
    return _record(kind) if dataclasses.is_dataclass(kind) else _row(kind)


def _scalar(kind: type) -> Decoder:
    def decode(value: Any) -> Any:
        if kind is float and type(value) in (int, float) and 0 <= value <= 1:
            return float(value)
        is_out_of_range = isinstance(value, int) and not 0 <= value <= 2**64
        if kind is float or is_out_of_range or type(value) is not kind:
            raise _expected(_SCALARS[kind], value)
        return value

    return decode


def _member(kind: type[Enum]) -> Decoder:
    def decode(value: object) -> Enum:
        try:
            return kind(value)
        except ValueError:
            raise _expected(f"one of {', '.join(map(str, kind))}", value) from None

    return decode


def _sequence(item: Decoder) -> Decoder:
    def decode(value: object) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise _expected("a list", value)
        return tuple(_inside(place, item, each) for place, each in enumerate(value))

    return decode


def _row(kind: Any) -> Decoder:
    """A named tuple is a list. Further items are ignored, so that fields can be added."""
    columns = [(name, decoder(hint)) for name, hint in get_type_hints(kind).items()]

    def decode(value: object) -> Any:
        if not isinstance(value, list) or len(value) < len(columns):
            raise _expected(f"a list of {len(columns)} items", value)
        return kind(*[_inside(*column, each) for column, each in zip(columns, value, strict=False)])

    return decode


def _record(kind: Any) -> Decoder:
    """A dataclass is an object. Unknown keys are ignored, and fields with defaults optional."""
    fields = {name: decoder(hint) for name, hint in get_type_hints(kind).items()}
    parameters = inspect.signature(kind).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]

    def decode(value: object) -> Any:
        if not isinstance(value, dict):
            raise _expected("an object", value)
        if missing := [name for name in required if name not in value]:
            raise Mismatch(f"lacks {', '.join(missing)}")
        known = [name for name in value if name in fields]
        return kind(**{name: _inside(name, fields[name], value[name]) for name in known})

    return decode
