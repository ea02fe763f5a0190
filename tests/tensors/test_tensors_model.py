"""Seeded random programs, against a plain model, with a pattern in every live array."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mempool
from mempool import ResourceManager, TensorStatus

pytestmark = pytest.mark.filterwarnings("error")


class Model:
    """Lists of (array, capacity). The idle one is oldest first."""

    def __init__(self, limit):
        self.limit, self.occupied, self.idle = limit, [], []

    def take_best_fit(self, nbytes):
        fits = [
            (capacity, -age)
            for age, (_, capacity) in enumerate(self.idle)
            if nbytes <= capacity <= max(2 * nbytes, 256)
        ]
        return self.idle.pop(-min(fits)[1]) if fits else (None, nbytes)

    def give_back(self, entry):
        if entry[1] <= self.limit:
            self.idle.append(entry)
        self.evict()

    def evict(self):
        while sum(capacity for _, capacity in self.idle) > self.limit:
            self.idle.pop(0)

    def table(self):
        lists = {TensorStatus.OCCUPIED: self.occupied, TensorStatus.IDLE: self.idle}
        return {id(array): status for status, entries in lists.items() for array, _ in entries}


def raw_bytes(array):
    return array.reshape(-1).view(np.uint8)


@pytest.mark.parametrize("seed", range(15))
def test_random_programs(seed):
    draw, pool = random.Random(seed), mempool.Pool()
    model = Model(draw.choice([3000, 30_000, 10**9]))
    resources = ResourceManager(allocator=pool, cache_limit=model.limit)
    patterns, returned = {}, []

    def lend():
        shape = tuple(draw.randrange(25) for _ in range(draw.randrange(3)))
        zero = draw.random() < 0.2
        array = resources.allocate_tensor(shape, draw.choice(["u1", "f4", "c16"]), zero=zero)
        previous, capacity = model.take_best_fit(array.nbytes)
        assert array.base.nbytes == capacity and (previous is None or previous.base is array.base)
        assert not (zero and array.any())
        model.occupied.append((array, capacity))
        pattern = draw.randrange(1, 256)
        raw_bytes(array)[:] = pattern
        patterns[id(array)] = array, pattern

    def give_back():
        if model.occupied:
            entry = model.occupied.pop(draw.randrange(len(model.occupied)))
            resources.return_tensor(entry[0])
            model.give_back(entry)
            returned.append(patterns.pop(id(entry[0]))[0])

    def return_again():
        if returned:
            with pytest.warns(RuntimeWarning):
                resources.return_tensor(draw.choice(returned))

    def release():
        entries = draw.choice([model.occupied, model.idle])
        if entries:
            resources.release_tensor(entries.pop(draw.randrange(len(entries)))[0])

    def change_limit():
        resources.cache_limit = model.limit = draw.choice([0, 3000, 30_000, 10**9])
        model.evict()

    def release_all():
        resources.release_all()
        model.occupied, model.idle = [], []

    steps = [lend, give_back, return_again, release, change_limit, release_all]
    for step in draw.choices(steps, [100, 90, 10, 8, 2, 1], k=500):
        step()
        table = {id(array): status for array, status in resources.tensor_status_table.items()}
        assert table == model.table()
        assert resources.idle_bytes == sum(capacity for _, capacity in model.idle)
        for array, pattern in patterns.values():
            assert array.tobytes() == bytes([pattern]) * array.nbytes
    pool.check()


def test_best_fit_among_thousands():
    sizes = list(range(300, 5300))
    resources = ResourceManager()
    resources.return_tensors(resources.allocate_tensors(sizes, "uint8"))
    random.Random(0).shuffle(sizes)
    assert [tensor.base.nbytes for tensor in resources.allocate_tensors(sizes, "uint8")] == sizes
    assert resources.idle_bytes == 0


def test_best_fit_across_magnitudes():
    draw, model = random.Random(0), Model(10**9)
    resources = ResourceManager(cache_limit=model.limit)
    for _ in range(300):
        sizes = [max(2 ** draw.randrange(21) + draw.randrange(-70, 70), 0) for _ in range(4)]
        tensors = resources.allocate_tensors(sizes, "uint8")
        capacities = [model.take_best_fit(size)[1] for size in sizes]
        assert [tensor.base.nbytes for tensor in tensors] == capacities
        resources.return_tensors(tensors)
        model.idle += zip(tensors, capacities, strict=True)


def test_threads_never_share_a_loan():
    pool = mempool.Pool()
    resources = ResourceManager(allocator=pool, cache_limit=20_000)

    def work(number):
        draw = random.Random(number)
        for _ in range(400):
            tensors = resources.allocate_tensors([draw.randrange(600) for _ in range(3)], "int64")
            for tensor in tensors:
                tensor[...] = number
            assert len(list(resources.tensor_status_table.items())) >= 3
            assert all((tensor == number).all() for tensor in tensors)
            resources.release_tensor(tensors.pop())
            resources.return_tensors(tensors)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert set(resources.tensor_status_table.values()) == {TensorStatus.IDLE}
    assert pool.stats().current_usage == resources.idle_bytes <= 20_000
