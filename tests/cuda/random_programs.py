"""Seeded programs of arrays, copies, streams, events, threads, captures and pinned buffers.

Every array holds one known byte. A careful program orders all the work on a block before the next
that could get its bytes, so it is right wherever CuPy's pool might put them. A careless one
sometimes does not, as real programs do, and is right or wrong according to where they do go.
"""

import contextlib
import ctypes
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import cupy
import numpy as np
from slow_work import cuda_double, delay, fill
from witnesses import HOST, Block, Placements, Races

USUAL_SIZES = [70_000, 1 << 20, 3 << 20, 8 << 20, 8 << 20, 41 << 20]


@dataclass
class Step:
    """What was seen during one action."""

    name: str
    places: list = field(default_factory=list)
    waited: bool = False  # for the whole device, in a call to a pool
    races: set = field(default_factory=set)
    wrong: list = field(default_factory=list)


@dataclass
class Item:
    pointer: object
    block: Block
    size: int
    byte: int
    home: cupy.cuda.Stream  # where it was allocated
    writer: cupy.cuda.Stream
    readers: list = field(default_factory=list)


def device_waits():
    calls = cuda_double.calls() if cuda_double else {}
    return sum(calls.get(name, 0) for name in ("cuCtxSynchronize", "cuMemFree", "cuMemFreeHost"))


class Program:
    def __init__(self, seed, carelessness, pool, pinned, array_scope=None):
        """`array_scope`, if given, makes NumPy's arrays pinned."""
        self.random, self.carelessness = random.Random(seed), carelessness
        self.pool, self.pinned = pool, pinned
        self.array_scope = array_scope or contextlib.nullcontext()
        self.streams = [cupy.cuda.Stream.null, cupy.cuda.Stream()]
        self.streams += [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        # Streams of their own, since CuPy would give a graph's temporaries to later arrays.
        self.graph_streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        self.items, self.graphs, self.steps = [], [], []
        self.numbers, self.races, self.placements = itertools.count(), Races(), Placements()

    def run(self, length, with_graphs):
        """Return the steps that were finished before memory ran out, and a last if it did not."""
        actions = {
            self.make: 9, self.copy: 6, self.drop: 17, self.check: 2, self.upload: 3,
            self.upload_temporary: 1, self.trim: 0.4, self.renew_stream: 1,
            self.capture: with_graphs, self.launch: 2 * with_graphs,
        }  # fmt: skip
        with ThreadPoolExecutor(1) as self.other_thread:
            for _ in range(length):
                [action] = self.random.choices(list(actions), list(actions.values()))
                self.steps.append(Step(action.__name__))
                try:
                    if self.random.random() < 0.2:
                        self.other_thread.submit(action).result()
                    else:
                        action()
                except MemoryError:
                    return self.steps[:-1]
        self.steps.append(Step("end"))
        for item in self.items:
            self.verify(item)
        return self.steps

    def end(self):
        cupy.cuda.Device().synchronize()
        vars(self).clear()

    def is_careful(self):
        return self.random.random() >= self.carelessness

    def pick_size(self):
        size = self.random.choice(USUAL_SIZES)
        if self.random.random() < 0.1:  # More would often leave CuPy a choice of equal gaps.
            return self.random.choice([1, size, size])
        return self.random.randint(size // 2 + 1, size)

    def agent(self, stream):
        return vars(stream).setdefault("agent", object())  # Its handle may be used again.

    def follow(self, waiter, producer):
        waiter.wait_event(producer.record())
        self.races.follow(self.agent(waiter), self.agent(producer))

    def wait_for(self, stream):
        stream.synchronize()
        self.races.follow(HOST, self.agent(stream))

    def use(self, block, stream, writes):
        earlier = self.races.use(block, stream if stream is HOST else self.agent(stream), writes)
        self.steps[-1].races |= {(number, block.number) for number in earlier}

    def call_pool(self, method, *arguments):
        before = device_waits()
        result = method(*arguments)
        if device_waits() > before:
            self.steps[-1].waited = True
            self.races.wait_for_all()
            self.placements.drop_idle_growths()
        return result

    def allocate(self, pool, size):
        pointer = self.call_pool(pool.malloc, size)
        block = Block(next(self.numbers), pointer.ptr, pointer.ptr + size + -size % 512)
        self.races.place(block)
        return pointer, block

    def new(self, home, size, byte):
        with home:
            item = Item(*self.allocate(self.pool, size), size, byte, home, home)
        self.steps[-1].places.append(self.placements.place(item.block, home.ptr))
        return item

    def new_to_write(self, size, byte):
        """It is usually first written on its own stream."""
        item = self.new(self.random.choice(self.streams), size, byte)
        if self.random.random() < 0.3:
            item.writer = self.random.choice(self.streams)
            if self.is_careful():
                self.follow(item.writer, item.home)
        self.use(item.block, item.writer, True)
        self.items.append(item)
        return item

    def free(self, item):
        self.races.freed.append(item.block)
        self.placements.free(item.block)
        item.pointer = None

    def verify(self, item):
        self.use(item.block, item.writer, False)
        found = np.zeros(3, "uint8")
        for place, offset in enumerate([0, item.size // 2, item.size - 1]):
            (item.pointer + offset).copy_to_host_async(found.ctypes.data + place, 1, item.writer)
        self.wait_for(item.writer)
        if (found != item.byte).any():
            self.steps[-1].wrong.append(f"{found} for {item.byte} in {item.size} bytes")

    # The actions

    def make(self):
        item = self.new_to_write(self.pick_size(), self.random.randrange(200))
        delay(item.writer, 0.002)
        fill(item.pointer, item.byte, item.size, item.writer)

    def copy(self):
        if self.items:
            source = self.random.choice(self.items)
            target = self.new_to_write(min(source.size, self.pick_size()), source.byte)
            self.follow(target.writer, source.writer)
            self.use(source.block, target.writer, False)
            target.pointer.copy_from_device_async(source.pointer, target.size, target.writer)
            source.readers.append(target.writer)

    def drop(self):
        if self.items:
            item = self.items.pop(self.random.randrange(len(self.items)))
            if self.is_careful():
                for user in [item.writer, *item.readers]:
                    self.follow(item.home, user)
            self.free(item)

    def check(self):
        if self.items:
            self.verify(self.random.choice(self.items))

    def upload(self):
        staged, block = self.allocate(self.pinned, min(self.pick_size(), 7 << 20))
        item = self.new_to_write(min(block.end - block.start, 4096), self.random.randrange(200))
        self.use(block, HOST, True)
        ctypes.memset(staged.ptr, item.byte, item.size)
        self.use(block, item.writer, False)
        item.pointer.copy_from_host_async(staged.ptr, item.size, item.writer)
        if self.is_careful():
            self.wait_for(item.writer)
        self.races.freed.append(block)

    def upload_temporary(self):
        """From an ordinary array, which may be dropped as soon as the call returns."""
        item = self.new_to_write(60_000, self.random.randrange(200))
        with self.array_scope:
            for byte in item.byte, 255:
                host = np.full(item.size, byte, "uint8")
                if byte == item.byte:
                    item.pointer.copy_from_host_async(host.ctypes.data, item.size, item.writer)
                del host

    def trim(self):
        """CuPy would free the graphs' temporaries, so the graphs go first."""
        while self.graphs:
            self.items.append(self.graphs.pop()[2])
        self.call_pool(self.pool.free_all_blocks)
        self.call_pool(self.pinned.free_all_blocks)

    def renew_stream(self):
        """The old stream is destroyed with its work pending, and its handle may be used again."""
        old = self.streams[-1]
        items = [*self.items, *(result for _, _, result in self.graphs)]
        if any(old is user for item in items for user in [item.home, item.writer, *item.readers]):
            return
        if self.is_careful():
            self.wait_for(old)
        del old, self.streams[-1]
        self.streams.append(cupy.cuda.Stream(non_blocking=True))

    def capture(self):
        stream, byte = self.random.choice(self.graph_streams), self.random.randrange(200)
        result = self.new(self.random.choice(self.streams), self.pick_size(), byte)
        stream.begin_capture()
        temporary = self.new(stream, result.size, byte)
        fill(temporary.pointer, byte, result.size, stream)
        for _ in range(2):
            source, temporary = temporary, self.new(stream, result.size, byte)
            temporary.pointer.copy_from_device_async(source.pointer, result.size, stream)
            with stream:
                self.free(source)
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self.random.choice([self.make, self.drop, self.copy])).result()
        result.pointer.copy_from_device_async(temporary.pointer, result.size, stream)
        self.free(temporary)
        self.graphs.append((stream.end_capture(), stream, result))
        self.launch(self.graphs[-1])

    def launch(self, chosen=None):
        if self.graphs:
            graph, stream, result = chosen or self.random.choice(self.graphs)
            self.follow(stream, result.home)
            self.use(result.block, stream, True)
            graph.launch(stream)
            self.follow(result.home, stream)
            if self.random.random() < 0.5:
                self.verify(result)
