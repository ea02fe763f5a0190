def test_install_reaches_every_thread(isolated):
    isolated("""
        import contextvars
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as existing:
            existing.submit(np.ones, 1).result()
            pool = mempool.install(limit="1GiB")
            assert pool.owns(existing.submit(np.ones, 10).result())
        assert pool.owns(ThreadPoolExecutor(1).submit(np.ones, 10).result())
        assert pool.owns(contextvars.Context().run(np.ones, 10))
        assert mempool.install() is pool is mempool.default_pool("cpu") and pool.limit == 1 << 30
        with mempool.Pool() as other:
            assert other.owns(np.ones(10))
        assert pool.owns(np.ones(10))
    """)


def test_arrays_stay_valid_across_install_uninstall_and_exit(isolated):
    isolated("""
        import builtins

        sizes = (3, 1000, 3_000_000)
        before = [np.arange(size) for size in sizes]
        pool = mempool.install()
        for array in before:
            array.resize(2 * array.size, refcheck=False)
        during = [np.arange(size) for size in sizes]
        mempool.uninstall()
        mempool.uninstall()
        after = [np.arange(size) for size in sizes]
        for array in during:
            array.resize(2 * array.size, refcheck=False)
        assert all(map(pool.owns, during)) and not any(map(pool.owns, before + after))
        for array, size in zip(before + during + after, sizes * 3):
            assert array[size - 1] == size - 1
        del during[:2], before[:2]
        assert pool.stats().current_usage == during[0].nbytes
        mempool.install()
        del after[:2]
        pool.check()
        builtins.alive_at_exit = before, during, after, np.ones(5)
    """)


def test_toggling_under_allocating_threads(isolated):
    isolated("""
        from concurrent.futures import ThreadPoolExecutor

        def work(seed):
            kept = []
            for turn in range(3000):
                kept.append(np.full((turn * seed) % 5000, turn))
                # Grows its result without the GIL.
                assert np.fromstring("1 " * 5000, sep=" ").sum() == 5000 if turn % 300 == 0 else 1
                if len(kept) > 20:
                    assert (kept.pop(0) == turn - 20).all()

        with ThreadPoolExecutor(4) as executor:
            futures = [executor.submit(work, seed) for seed in (1, 7, 13, 101)]
            while not all(future.done() for future in futures):
                mempool.install()
                time.sleep(0.001)
                mempool.uninstall()
            for future in futures:
                future.result()
        mempool.default_pool().check()
    """)


def test_other_users_of_arrays_behave_as_before(isolated, tmp_path):
    isolated(
        """
        import pickle, tracemalloc
        from multiprocessing import shared_memory

        pool = mempool.install()
        tracemalloc.start()
        a = np.arange(1 << 17)
        assert MIB <= tracemalloc.get_traced_memory()[0] < 1.1 * MIB
        for protocol in (2, 4, 5):
            assert (pickle.loads(pickle.dumps(a, protocol)) == a).all()
        mapped = np.memmap(sys.argv[1], "int64", "w+", shape=a.shape)
        mapped[:] = a
        mapped.flush()
        assert not pool.owns(mapped) and (np.fromfile(sys.argv[1], "int64") == a).all()
        shared = shared_memory.SharedMemory(create=True, size=a.nbytes)
        view = np.ndarray(a.shape, a.dtype, shared.buf)
        view[:] = a
        assert not pool.owns(view) and pool.owns(view + 1)
        del view
        shared.close()
        shared.unlink()
        """,
        tmp_path / "mapped",
    )
