"""Runs a small residual network on a MemoryManager, and compares it with plain NumPy.

python examples/network.py [offset|blob]
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import mempool

Floats = NDArray[np.float32]

BATCH = 128
WIDTHS = (256, 512, 384, 384, 192, 96, 96, 10)


@dataclass
class Block:
    """x -> relu(x @ expand) @ project + x @ shortcut"""

    expand: Floats
    project: Floats
    shortcut: Floats


def make_blocks(random: np.random.Generator) -> list[Block]:
    def weights(rows: int, columns: int) -> Floats:
        return random.standard_normal((rows, columns), np.float32) * np.float32(rows**-0.5)

    return [
        Block(weights(width, 4 * width), weights(4 * width, following), weights(width, following))
        for width, following in itertools.pairwise(WIDTHS)
    ]


def run_plain(blocks: list[Block], x: Floats) -> Floats:
    for block in blocks:
        x = np.maximum(x @ block.expand, 0) @ block.project + x @ block.shortcut
    return x


class Layer:
    """A block, with scratch tensors that it shares with every other layer."""

    def __init__(self, block: Block, manager: mempool.MemoryManager) -> None:
        self.block = block
        self.scratch = mempool.MemoryGroup(manager.intra_layer)
        # Declared in the order of use: `hidden` is done with before `skipped` is needed.
        self.hidden = self.scratch.manage((BATCH, block.expand.shape[1]), "float32")
        self.scratch.finish(self.hidden)
        self.skipped = self.scratch.manage((BATCH, block.shortcut.shape[1]), "float32")
        self.scratch.finish(self.skipped)

    def run(self, x: Floats, y: Floats) -> None:
        with self.scratch:
            hidden = np.matmul(x, self.block.expand, out=self.hidden.array)
            np.maximum(hidden, 0, out=hidden)
            np.matmul(hidden, self.block.project, out=y)
            y += np.matmul(x, self.block.shortcut, out=self.skipped.array)


class Network:
    def __init__(self, blocks: list[Block], affinity: str) -> None:
        self.manager = mempool.MemoryManager(affinity=affinity)
        self.layers = [Layer(block, self.manager) for block in blocks]
        # A layer's output opens before its input closes, so the two never share memory.
        group = self.manager.inter_layer_group
        self.activations = [group.manage((BATCH, WIDTHS[0]), "float32")]
        for width in WIDTHS[1:]:
            self.activations.append(group.manage((BATCH, width), "float32"))
            group.finish(self.activations[-2])
        group.finish(self.activations[-1])

    def run(self, x: Floats) -> Floats:
        with self.manager:
            self.activations[0].array[...] = x
            for index, layer in enumerate(self.layers):
                layer.run(self.activations[index].array, self.activations[index + 1].array)
            return self.activations[-1].array.copy()  # The pool's contents end with the block.


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a small network on a MemoryManager.")
    parser.add_argument("affinity", nargs="?", choices=["offset", "blob"], default="offset")
    affinity = parser.parse_args().affinity

    random = np.random.default_rng(0)
    blocks = make_blocks(random)
    network = Network(blocks, affinity)
    for _ in range(3):
        x = random.standard_normal((BATCH, WIDTHS[0]), np.float32)
        np.testing.assert_array_equal(network.run(x), run_plain(blocks, x))

    manager = network.manager
    parts = manager.inter_layer, manager.intra_layer
    unshared = sum(part.lifetime_manager.unshared_bytes for part in parts)
    saved = unshared - manager.required_bytes
    print("The results equal plain NumPy's.")
    print(manager)
    print(f"saved {saved:,} of {unshared:,} bytes ({saved / unshared:.0%}) against a buffer each")


if __name__ == "__main__":
    main()
