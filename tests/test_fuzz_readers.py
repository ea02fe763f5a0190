"""Damaged files get a result or a message, never a traceback or a crash."""

import contextlib
import importlib
import io
import random
import re
import warnings
from pathlib import Path

import pytest

from mempool._sizes import parse_size

PIECES = [
    *(bytes([byte]) for byte in b',;\t\n\r "-.:@=e09[]{}\0\xff'),
    *b"null true NaN 1e999 -1 0.5 99999999999999999999 18446744073709551615 [] {}".split(),
]
SAMPLES = {
    "plan": (
        b"id,lower,upper,size,alignment,offset,hint,gaps\n"
        b"a,0,9,40,8,,-1,3-5 6-7@0:16\nb,2,6,24,1,64,,\nc,4,8,100,3,,12,\n",
        "buffers.csv",
        ["--time-limit", "0.02"],
    ),
    "sparsity": (
        b"%%MatrixMarket matrix coordinate real general\n% note\n4 5 3\n1 1 2.5\n2 3 -1\n4 5 7e2\n",
        "matrix.mtx",
        [],
    ),
    "report": ((Path(__file__).parent / "tracing/example-v1.json").read_bytes(), "run.json", []),
}


def damaged(sample, choose):
    data = bytearray(sample)
    for _ in range(choose.choice([1, 1, 2, 4])):
        start = choose.randrange(len(data))
        span = start, start + choose.choice([0, 1, 1, 3])
        numbers = [match.span() for match in re.finditer(rb"\d+", data)]
        if numbers and choose.random() < 0.6:  # A whole number, so that the syntax may survive.
            span = choose.choice(numbers)
        data[slice(*span)] = choose.choice(PIECES)
    return bytes(data)


@pytest.mark.parametrize("command", SAMPLES)
def test_a_damaged_file(command, tmp_path):
    sample, name, options = SAMPLES[command]
    main = importlib.import_module(f"mempool._cli.{command}").main
    choose, statuses = random.Random(0), set()
    for _ in range(400):
        data = damaged(sample, choose)
        (tmp_path / name).write_bytes(data)
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()) as errors,
        ):
            warnings.simplefilter("ignore")
            status = main([str(tmp_path / name), *options])
            statuses.add(status)
        assert status == 0 or errors.getvalue().strip(), data
    assert {0, 2} <= statuses <= {0, 1, 2}


def test_a_damaged_size():
    choose = random.Random(0)
    for _ in range(2000):
        text = damaged(b"1234.5678901 GiB", choose).decode("latin-1")
        try:
            assert 0 <= parse_size(text, "limit") < 2**63
        except ValueError as error:
            assert "limit" in str(error)
