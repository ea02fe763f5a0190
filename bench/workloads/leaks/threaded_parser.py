"""Threads that leak parsed trees and log text, beside a cache that is full."""

import functools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from lxml import etree

DOCUMENT = b"<rows>" + b"<row id='1'>some text</row>" * 500 + b"</rows>"
trees, log = [], bytearray()


@functools.lru_cache(16)
def tile(number):
    return np.full(200_000, number)


def handle(number):
    trees.append(etree.fromstring(DOCUMENT))  # leaks
    log.extend(json.dumps(tile(number)[:8000].tolist()).encode())  # leaks
    time.sleep(0.005)


with ThreadPoolExecutor(3) as threads:
    list(threads.map(handle, range(900)))
