"""Several threads, and waiting."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mempool import MemoryGroup, OnDemandManager

PATIENCE = 60


def populated(groups, pools):
    manager, pairs = OnDemandManager(), []
    for _ in range(groups):
        group = MemoryGroup(manager)
        tensor = group.manage(512, "int64")
        group.finish(tensor)
        pairs.append((group, tensor))
    manager.populate(pools=pools)
    return manager, pairs


@pytest.fixture
def elsewhere():
    with ThreadPoolExecutor(1) as executor:
        yield executor.submit


def until_someone_waits(manager):
    while not manager._waiting_for_good:
        time.sleep(0.001)


def test_n_pools_serve_n_threads_at_once():
    _, pairs = populated(groups=4, pools=4)
    all_inside = threading.Barrier(4, timeout=PATIENCE)

    def work(number):
        group, tensor = pairs[number]
        with group:
            tensor.array[...] = number
            all_inside.wait()
            return set(tensor.array.tolist())

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(work, range(4))) == [{0}, {1}, {2}, {3}]


def test_more_threads_than_pools_or_groups_take_turns():
    _, pairs = populated(groups=3, pools=2)

    def work(number):
        group, tensor = pairs[number % 3]
        for _ in range(100):
            with group:
                tensor.array[...] = number
                time.sleep(0)
                assert (tensor.array == number).all()

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(work, range(6)))


def test_waiting_times_out_and_loses_no_pool(elsewhere):
    _, ((held, _), (other, tensor)) = populated(groups=2, pools=1)
    elsewhere(held.acquire).result()
    with pytest.raises(TimeoutError, match="every pool is in use"):
        other.acquire(timeout=0.01)
    with pytest.raises(TimeoutError, match="another thread has it"):
        held.acquire(timeout=0)
    elsewhere(held.release)
    other.acquire(timeout=float("inf"))
    assert tensor.is_bound


def test_two_threads_that_each_need_both_pools(elsewhere):
    manager, pairs = populated(groups=4, pools=2)
    a, b, c, d = (group for group, _ in pairs)
    with a:
        elsewhere(b.acquire).result()
        waiter = elsewhere(c.acquire)
        until_someone_waits(manager)
        with pytest.raises(RuntimeError, match="others that are waiting"):
            d.acquire()
    waiter.result(PATIENCE)
    assert c.is_acquired


def test_a_signal_interrupts_the_wait(elsewhere):
    manager, ((held, _), (other, _)) = populated(groups=2, pools=1)
    elsewhere(held.acquire).result()
    interrupted = threading.Event()

    def handler(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    def interrupt():
        until_someone_waits(manager)
        while not interrupted.wait(0.02):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, handler)
    sender = elsewhere(interrupt)
    with pytest.raises(KeyboardInterrupt):
        other.acquire()
    sender.result()
    signal.signal(signal.SIGUSR1, previous)
    held.release()
    with other:
        assert other.is_acquired
