"""Builds records from parsed JSON, checking every value against the records' annotations."""

from typing import TypeVar

Record = TypeVar("Record")


def decode(document: object, kind: type[Record]) -> Record:
    """Raise ValueError, naming the value that is of the wrong kind."""
    import msgspec  # Here, since a traced program only writes.

    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def parse_count(text: str) -> int:
    """Every whole number in a trace is a count, a size, a time or a position."""
    number = int(text)
    if not 0 <= number <= 2**64:
        raise ValueError(f"{text[:30]} is not a whole number from 0 to 2**64")
    return number


def parse_fraction(text: str) -> float:
    number = float(text)
    if not 0 <= number <= 1:
        raise ValueError(f"{text[:30]} is not a fraction from 0 to 1")
    return number
