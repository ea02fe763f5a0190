"""A corpus is tokenized in batches on the library's own threads, and only the counts are kept."""

import random

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{i}" for i in range(20_000)]


def run():
    rng = random.Random(0)
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    texts = [" ".join(rng.choices(WORDS, k=int(rng.lognormvariate(6, 1)) + 1)) for _ in range(300)]
    counts = []
    for size in (500, 3000, 500, 1000, 200):
        counts.append(
            np.array(
                [len(encoded) for encoded in tokenizer.encode_batch(rng.choices(texts, k=size))]
            )
        )
    return int(sum(count.sum() for count in counts)), counts, tokenizer
