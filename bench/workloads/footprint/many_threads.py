"""A server's idle worker threads, each of which once made arrays of many sizes."""

import threading

import numpy as np

THREADS = 64


def run():
    turn, worked = threading.Lock(), threading.Barrier(THREADS + 1)

    def serve():
        with turn:
            for size in np.geomspace(200, 30_000, 60).astype(int):
                [np.ones(size) for _ in range(4)]
        worked.wait()
        threading.Event().wait()

    for _ in range(THREADS):
        threading.Thread(target=serve, daemon=True).start()
    worked.wait()
