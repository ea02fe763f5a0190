"""A service that is nearly always asleep, and leaks a little with each request."""

import ctypes
import mmap
import time

import numpy as np

libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
sessions, bodies, segments, text = {}, [], [], b"x" * 4000


def handle(number):
    scores = np.random.default_rng(number).random(100_000)
    sessions[number] = [(number, str(turn)) for turn in range(1500)]  # leaks
    bodies.append(text * 12)  # leaks
    list(map(libc.strdup, [text] * 30))  # leaks
    segments.append(mmap.mmap(-1, 2**19, mmap.MAP_SHARED | mmap.MAP_POPULATE))  # leaks
    return scores.sum()


for number in range(300):
    handle(number)
    time.sleep(0.01)
