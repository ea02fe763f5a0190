"""An actor with 48 threads unpacks batches of 2 to 48 KiB records, and logs a little
about each batch.
"""

import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

THREADS = 48
together = threading.Barrier(THREADS)


def call(seed):
    rng = random.Random(seed)
    message = pickle.dumps([rng.randbytes(rng.randrange(2 << 10, 48 << 10)) for _ in range(40)])
    records = [record for _ in range(10) for record in pickle.loads(message)]
    together.wait()
    return f"{sum(int(np.frombuffer(record, 'uint8')[::64].sum()) for record in records):>900}"


def run():
    workers = ThreadPoolExecutor(THREADS)
    log = list(workers.map(call, range(4 * THREADS)))
    return sum(map(int, log)), log, workers
