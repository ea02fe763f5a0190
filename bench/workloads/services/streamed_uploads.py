"""Bursts of uploads arrive in 16 KiB pieces, are joined and scored, and leave a short note each."""

import asyncio
import random

import numpy as np

notes = []


async def upload(rng):
    pieces = []
    for _ in range(rng.randrange(20, 300)):
        pieces.append(bytes([rng.randrange(256)]) * 16384)
        await asyncio.sleep(0)
    score = int(np.frombuffer(b"".join(pieces), "uint8")[::512].sum())
    notes.append(f"{score:>700}")
    return score


async def serve():
    rng = random.Random(0)
    return sum(
        [
            sum(await asyncio.gather(*(upload(rng) for _ in range(burst))))
            for burst in (60, 300, 30, 200, 10, 10)
        ]
    )


def run():
    return asyncio.run(serve()), notes
