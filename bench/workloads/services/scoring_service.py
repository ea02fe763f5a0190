"""An async service takes bursts of JSON documents of 1 to 20 KB, scores them on threads,
and notes each request.
"""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

notes, workers = [], ThreadPoolExecutor(40)


def score(body):
    documents = json.loads(body)
    vectors = (
        np.stack(
            [
                np.bincount(np.frombuffer(text.encode(), "uint8"), minlength=256)
                for text in documents
            ]
        )
        * 1.0
    )
    return documents, float((vectors @ vectors.T).mean())


async def request(body, upstream):
    documents, value = await asyncio.get_running_loop().run_in_executor(
        workers, score, bytearray(body)
    )
    await upstream.wait()
    notes.append(documents[0][:700])
    return value


async def serve():
    rng, total = random.Random(0), 0
    bodies = [
        json.dumps(
            ["a word, " * rng.randrange(100, 2500) for _ in range(rng.randrange(30, 300))]
        ).encode()
        for _ in range(12)
    ]
    for burst in (40, 150, 20, 100, 5):
        upstream = asyncio.Event()
        asyncio.get_running_loop().call_later(1.5, upstream.set)
        total += sum(
            await asyncio.gather(*(request(rng.choice(bodies), upstream) for _ in range(burst)))
        )
    return total


def run():
    return asyncio.run(serve()), notes
