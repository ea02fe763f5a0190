"""Two observers of a random program. They see addresses, streams and waits, and no more."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

HOST = "host"


@dataclass(eq=False)
class Block:
    number: int
    start: int
    end: int
    uses: list = field(default_factory=list)  # of (agent, its time, whether it writes)
    forerunners: list = field(default_factory=list)  # freed blocks that had some of its bytes


class Races:
    """Finds uses of the same bytes, through different blocks, that nothing puts in order.

    Each agent, a stream or the host, has a vector clock. So a race is found whether or not the
    order in which the work happened to run made it spoil any data.
    """

    def __init__(self):
        self.clocks = defaultdict(Counter)
        self.freed = []

    def follow(self, waiter, producer):
        self.clocks[waiter] |= self.clocks[producer]

    def wait_for_all(self):
        for agent in list(self.clocks):
            self.follow(HOST, agent)
        self.freed.clear()

    def place(self, block):
        block.forerunners = [x for x in self.freed if x.start < block.end and block.start < x.end]

    def use(self, block, agent, writes):
        """Return the numbers of the earlier blocks that this use races with."""
        self.follow(agent, HOST)
        clock = self.clocks[agent]
        clock[agent] += 1
        block.uses.append((agent, clock[agent], writes))
        return {
            earlier.number
            for earlier in block.forerunners
            for other, time, wrote in earlier.uses
            if (writes or wrote) and clock[other] < time
        }


@dataclass
class Growth:
    first: Block
    stream: int
    live: list

    def gaps(self):
        edges = sorted(edge for block in self.live for edge in (block.start, block.end))
        edges = [self.first.start, *edges, self.first.end]
        return zip(edges[::2], edges[1::2], strict=True)


class Placements:
    """Where CuPy's pool could put a block on a device: at the start of any of the smallest gaps
    that hold it in its stream's growths, and in a growth of its own only if there is none."""

    def __init__(self):
        self.growths = []

    def place(self, block, stream):
        """Return the place, in terms that runs share, or None if CuPy could not have chosen it."""
        gaps = [
            (end - start, start, growth)
            for growth in self.growths
            for start, end in growth.gaps()
            if growth.stream == stream and end - start >= block.end - block.start
        ]
        for size, start, growth in gaps:
            if start == block.start and size == min(gap[0] for gap in gaps):
                growth.live.append(block)
                return growth.first.number, start - growth.first.start
        if gaps or any(
            growth.first.start < block.end and block.start < growth.first.end
            for growth in self.growths
        ):
            return None
        self.growths.append(Growth(block, stream, [block]))
        return block.number, 0

    def free(self, block):
        for growth in self.growths:
            if block in growth.live:
                growth.live.remove(block)

    def drop_idle_growths(self):
        self.growths = [growth for growth in self.growths if growth.live]
