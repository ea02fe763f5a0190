import time

import numpy as np
import pytest

distributed = pytest.importorskip("distributed")

import mempool.dask  # noqa: E402


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            memory_limit="1GiB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(mempool.dask.MempoolPlugin(limit="900MiB"))
        yield client


def test_idle_cache_makes_no_worker_spill_or_pause(client):
    kept = client.submit(np.ones, 1 << 20)
    distributed.wait(kept)

    def fill_the_cache_and_wait(dask_worker):
        # Runs on the worker's event loop, so its monitor first looks when all of this is idle.
        np.ones(780 << 20, "uint8")
        return mempool.stats().cached_bytes

    (cached,) = client.run(fill_the_cache_and_wait).values()
    assert cached > 700 << 20
    time.sleep(0.5)
    (events,) = client.run(
        lambda dask_worker: (dask_worker.status.name, len(dask_worker.data.slow))
    ).values()
    assert events == ("running", 0)
    assert not [entry for _, entry in client.get_events("all") if "paused" in str(entry)]


def test_every_worker_is_pooled_even_those_that_join_later(client):
    def pooled():
        pool = mempool.default_pool()
        return pool.owns(np.ones(1000)) and pool.limit == 900 << 20

    client.cluster.scale(2)
    client.wait_for_workers(2)
    stats = mempool.dask.stats(client)
    assert len(stats) == 2
    for worker in stats:
        assert client.submit(pooled, workers=[worker], pure=False).result()
    assert all(each.total_allocated >= 8000 for each in mempool.dask.stats(client).values())

    client.unregister_worker_plugin("mempool")
    assert not any(client.run(pooled).values())


def test_unregistering_leaves_a_worker_as_it_was(client):
    def state():
        pool = mempool.default_pool()
        return pool.owns(np.ones(1000)), pool.limit

    client.register_plugin(mempool.dask.MempoolPlugin())
    client.unregister_worker_plugin("mempool")
    client.run(lambda: mempool.install(limit="700MiB").limit)
    client.register_plugin(mempool.dask.MempoolPlugin(limit="500MiB"))
    assert set(client.run(state).values()) == {(True, 500 << 20)}
    client.unregister_worker_plugin("mempool")
    assert set(client.run(state).values()) == {(True, 700 << 20)}
