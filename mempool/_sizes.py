"""Byte counts as people write and read them."""

import operator
import re
from typing import SupportsIndex

MAX_SIZE = 2**63 - 1

_SIZE = r"(?ia)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e\+?(\d\d?))?\s*(?:([kmgtpe])(i?))?(b|bytes?)?"
_PREFIXES = "KMGTPE"


def parse_size(size: SupportsIndex | str, name: str = "size") -> int:
    """Return the bytes in an integer or in text such as "512MiB" or "2 GB".

    "GB" is decimal. "GiB" and a bare "G" are binary, as in ulimit, Docker and Slurm.
    `name` is what error messages call the value.
    """
    if isinstance(size, str):
        nbytes = _parse_text(size, name)
    elif isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"{name} must be an integer or text such as '512MiB', not {size!r}")
    else:
        nbytes = operator.index(size)
    if nbytes < 0:
        raise ValueError(f"{name} must not be negative, but is {size!r}")
    if nbytes > MAX_SIZE:
        raise ValueError(f"{name} {size!r} is too large: the most is 2**63 - 1 bytes")
    return nbytes


def parse_limit(text: str, whole: int) -> int:
    """Return the bytes in a size, or in a share of `whole` such as "80%"."""
    if not text.strip().endswith("%"):
        return parse_size(text, "--limit")
    match = re.fullmatch(r"(?a)(\d+\.?\d*|\.\d+)\s*%", text.strip())
    if match is None or not 0 < float(match[1]) <= 100:
        raise ValueError(f"cannot read --limit {text!r}: a share is above 0% and at most 100%")
    return int(whole * float(match[1]) / 100)


def _parse_text(text: str, name: str) -> int:
    stripped = text.strip()
    match = re.fullmatch(_SIZE, stripped.removeprefix("-").replace("_", ""))
    if match is None:
        raise ValueError(
            f"cannot read {name} {text!r}: write a number and a unit, such as '512MiB' or '1.5 GB'"
        )
    whole, fraction, exponent, prefix, binary, suffix = match.groups("")
    unit: int = 1
    if prefix:
        unit = (1000 if suffix and not binary else 1024) ** (_PREFIXES.index(prefix.upper()) + 1)
    scaled: int = int(whole + fraction) * unit * 10 ** int(exponent or 0)
    divisor: int = 10 ** len(fraction)
    nbytes, remainder = divmod(scaled, divisor)
    if remainder and not prefix:
        raise ValueError(f"{name} {text!r} is not a whole number of bytes: is its unit missing?")
    return -nbytes if stripped.startswith("-") else nbytes


def format_size(nbytes: int) -> str:
    """Return a short form such as "1.50 MiB"."""
    power = min(max(abs(nbytes).bit_length() - 1, 0) // 10, len(_PREFIXES))
    if power == 0:
        return f"{nbytes} B"
    return f"{nbytes / 1024**power:.2f} {_PREFIXES[power - 1]}iB"
