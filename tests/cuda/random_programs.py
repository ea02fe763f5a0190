"""Seeded programs of arrays, copies, streams, events, threads and captures, for any allocator.

They keep to what CuPy's pool asks: an array may be dropped while another stream reads it, so long
as its own stream allocates nothing before that reader is done. Every array holds one known byte.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import cupy
import numpy as np

SIZES = [1, 700, 70_000, 1 << 20, 3 << 20, 8 << 20, 8 << 20, 21 << 20]


@dataclass
class Item:
    array: cupy.ndarray
    byte: int
    home: int  # the one stream that writes it
    readers: set[int] = field(default_factory=set)


class Foreign:
    def __init__(self, stream):
        self.stream = stream

    def __cuda_stream__(self):
        return 0, self.stream.ptr


class Program:
    def __init__(self, seed, pinned_scope):
        self.random = random.Random(seed)
        self.pinned_scope = pinned_scope
        self.owned = [cupy.cuda.Stream(non_blocking=number > 0) for number in range(4)]
        self.streams = [cupy.cuda.Stream.null, *self.owned]
        if hasattr(cupy.cuda.Stream, "from_external"):
            self.streams[-1] = cupy.cuda.Stream.from_external(Foreign(self.owned[-1]))
        self.debts = [set() for _ in self.streams]  # readers of what each stream has dropped
        self.items, self.graphs, self.wrong = [], [], []

    def run(self, steps):
        actions = {
            self.make: 8, self.copy: 8, self.drop: 14, self.check: 3, self.upload: 2,
            self.capture: 1, self.launch: 2, self.drop_graph: 0.5, self.trim: 0.3,
            self.renew_stream: 0.5, self.make_elsewhere: 2,
        }  # fmt: skip
        with ThreadPoolExecutor(1) as self.other_thread:
            for action in self.random.choices(list(actions), list(actions.values()), k=steps):
                if self.random.random() < 0.2:
                    self.other_thread.submit(action).result()
                else:
                    action()
        cupy.cuda.Device().synchronize()
        for item in self.items:
            self.verify(item)
        return self.wrong

    def follow(self, waiter, producer):
        self.streams[waiter].wait_event(self.streams[producer].record())

    def pay_debts(self, home):
        while self.debts[home]:
            self.follow(home, self.debts[home].pop())

    def pick_stream(self):
        return self.random.randrange(len(self.streams))

    def new(self, home, size, byte):
        self.pay_debts(home)
        with self.streams[home]:
            self.items.append(Item(cupy.empty(size, "uint8"), byte, home))
        return self.items[-1]

    def make(self):
        home = self.pick_stream()
        item = self.new(home, self.random.choice(SIZES), self.random.randrange(200))
        item.array.data.memset_async(item.byte, item.array.size, self.streams[home])

    def make_elsewhere(self):
        """A stream that has freed nothing gets new memory from CuPy, which any stream may write."""
        home, size = self.pick_stream(), self.random.choice(SIZES)
        with cupy.cuda.Stream(non_blocking=True) as unused:
            self.owned.append(unused)
            self.items.append(Item(cupy.empty(size, "uint8"), 222, home))
        self.items[-1].array.data.memset_async(222, size, self.streams[home])

    def copy(self):
        if not self.items:
            return
        source, home = self.random.choice(self.items), self.pick_stream()
        target = self.new(home, source.array.size, source.byte).array
        self.follow(home, source.home)
        target.data.copy_from_device_async(source.array.data, target.size, self.streams[home])
        source.readers.add(home)

    def upload(self):
        item = self.new(self.pick_stream(), 200 * 300, self.random.randrange(200))
        host = np.full((300, 200), item.byte, "uint8")
        with self.pinned_scope():
            item.array.reshape(200, 300).set(host.T, self.streams[item.home])
            np.full(host.shape, 255, "uint8")

    def drop(self):
        if self.items:
            item = self.items.pop(self.random.randrange(len(self.items)))
            self.debts[item.home] |= item.readers - {item.home}

    def verify(self, item):
        size = item.array.size
        with self.streams[item.home]:
            for start in {0, size // 2, size - 1}:
                if (found := item.array[start : start + 1].get()[0]) != item.byte:
                    self.wrong.append(f"{found} for {item.byte} in {size} bytes")

    def check(self):
        if self.items:
            self.verify(self.random.choice(self.items))

    def trim(self):
        pool = cupy.get_default_memory_pool()
        for stream in self.streams:  # CuPy would free a graph's temporaries too, if not named.
            pool.free_all_blocks(stream)

    def renew_stream(self):
        """The old stream is destroyed with its work pending, and its handle is reused."""
        number = self.random.choice([2, 3])
        users = [each for each in self.items if number in {each.home, *each.readers}]
        if not users and not any(number in debts for debts in self.debts):
            self.pay_debts(number)
            marker = self.streams[number].record()
            self.streams[number] = self.owned[number - 1] = None
            self.streams[number] = self.owned[number - 1] = cupy.cuda.Stream(non_blocking=True)
            self.streams[number].wait_event(marker)

    def capture(self):
        """On a stream of its own, since CuPy would give a graph's temporaries to later arrays."""
        stream, size = cupy.cuda.Stream(non_blocking=True), self.random.choice(SIZES)
        byte, home = self.random.randrange(200), self.pick_stream()
        self.pay_debts(home)
        with self.streams[home]:
            result = cupy.empty(size, "uint8")
        with stream:
            stream.begin_capture()
            temporary = cupy.empty(size, "uint8")
            temporary.data.memset_async(byte, size)
            for _ in range(2):
                source, temporary = temporary, cupy.empty(size, "uint8")
                temporary.data.copy_from_device_async(source.data, size)
                del source
                self.other_thread_disturbs()
            result.data.copy_from_device_async(temporary.data, size)
            del temporary
            self.graphs.append((stream.end_capture(), stream, Item(result, byte, home)))

    def other_thread_disturbs(self):
        action = self.random.choice([self.make, self.drop, self.copy, self.check, self.trim])
        with ThreadPoolExecutor(1) as thread:
            thread.submit(action).result()

    def launch(self):
        if self.graphs:
            graph, _, result = self.random.choice(self.graphs)
            graph.launch(self.streams[result.home])
            if self.random.random() < 0.5:
                self.verify(result)

    def drop_graph(self):
        """Its stream is kept, so that CuPy's arena for it is not passed on with the handle."""
        if self.graphs:
            self.owned.append(self.graphs.pop(0)[1])
