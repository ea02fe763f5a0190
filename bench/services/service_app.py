"""The web service that web.py measures. It scores batches of documents, and images."""

import asyncio
import collections
import json
import os

import numpy as np
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

app = FastAPI()
recent: collections.deque[str] = collections.deque(maxlen=2000)


def score_documents(documents: list[str]) -> float:
    counts = [
        np.bincount(np.frombuffer(each.encode(), "uint8"), minlength=256) for each in documents
    ]
    vectors = np.stack(counts).astype(float)
    return float((vectors @ vectors.T).mean())


def score_image(body: bytes) -> float:
    image = np.frombuffer(body, "uint8").reshape(-1, 1024).astype("float32")
    scaled = (image - image.mean(axis=0)) / (image.std(axis=0) + 1)
    return float(np.abs(np.diff(scaled)).mean())


@app.post("/documents")
async def documents(request: Request) -> float:
    batch = json.loads(await request.body())
    score = await run_in_threadpool(score_documents, batch)
    await asyncio.sleep(0.05)  # as for a database
    recent.append(batch[0][:700])
    return score


@app.post("/image")
async def image(request: Request) -> float:
    return await run_in_threadpool(score_image, await request.body())


@app.get("/worker")
def worker() -> int:
    return os.getpid()
