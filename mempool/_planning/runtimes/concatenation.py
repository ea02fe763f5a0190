"""Lets the parts of a concatenation be made where they belong in the whole."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mempool._planning.lifetimes import Lifetime
from mempool._planning.models.sharing import Buffer


class Part(NamedTuple):
    name: str
    start: int  # in the whole
    size: int


Block = list[
    tuple[Buffer, int]
]  # buffers that move together, each with its distance from the first


def blocks_of(buffers: Sequence[Buffer], parts: Mapping[str, Sequence[Part]]) -> list[Block]:
    """`parts` are by the value that they make up. One joins it only if it dies on the way there."""
    homes = {name: buffer for buffer in buffers for name in buffer.values}
    blocks = {buffer.values[0]: [(buffer, 0)] for buffer in buffers}
    for whole in sorted(buffers, key=lambda buffer: buffer.lower):
        for part in parts.get(whole.values[0], ()):
            home = homes[part.name]
            if (home.upper, home.size) == (whole.lower + 1, part.size):
                joining = blocks.pop(home.values[0])
                blocks[whole.values[0]] += [(each, part.start + at) for each, at in joining]
    return list(blocks.values())


def lifetime_of(block: Block) -> Lifetime:
    """Before the whole is made, a block needs only the bytes of the parts that there are."""
    whole = block[0][0]
    births = sorted({buffer.lower for buffer, _ in block})
    gaps = []
    for lower, upper in itertools.pairwise(births):
        spans = [(at, at + buffer.size) for buffer, at in block if buffer.lower <= lower]
        gaps.append((lower, upper, min(spans)[0], max(end for _, end in spans)))
    return Lifetime(whole.values[0], births[0], whole.upper, whole.size, gaps=gaps)
