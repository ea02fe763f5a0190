"""`mempool compare`. Verdicts are tested on made-up runs, so no test depends on a timing."""

import json

import pytest

from mempool._cli.compare import describe, summarise
from mempool._cli.measurement import Run

IS_POOLED = "'mempool' in __import__('sys').modules"


def runs(seconds, outputs="aaaa"):
    return [Run(0, each, 2**20, output, "") for each, output in zip(seconds, outputs, strict=False)]


@pytest.mark.parametrize(
    ("pooled", "verdict"),
    [
        ([1.0, 2.1, 2.9], "Time: faster, 1.99 times as fast (95% interval 1.79 to 2.21)"),
        ([4.0, 8.1, 11.9], "Time: slower, 0.50"),
        ([2.1, 3.8, 6.0], "no difference"),
    ],
)
def test_the_verdict_follows_the_interval(pooled, verdict):
    assert verdict in describe(summarise({"stock": runs([2, 4, 6]), "mempool": runs(pooled)}))


def test_one_round_and_varying_output_prove_nothing():
    assert "cannot tell" in describe(summarise({"stock": runs([2]), "mempool": runs([1])}))
    varying = summarise({"stock": runs([2, 2], "ab"), "mempool": runs([1, 1], "ab")})
    assert not varying["same_output"] and "even without the pool" in describe(varying)


def test_memory_is_the_whole_trees_with_shared_pages_once(command, write):
    write(
        "tree.py",
        """
        import os, sys, time
        print(len(sys.stdin.read()))
        sys.stdout.flush()
        shared = b"s" * 2**26
        for _ in range(3):
            if not os.fork():
                own = b"o" * 2**25
                time.sleep(0.6)
                os._exit(0)
        for _ in range(3):
            os.wait()
        """,
    )
    with write("input.txt", "some input").open() as stdin:
        result = command("compare", "--rounds=1", "--json", "tree.py", stdin=stdin)
    figures = json.loads(result.stdout)
    assert figures["same_output"] and "round 1 of 1" in result.stderr
    for side in "stock", "mempool":
        assert 160 * 2**20 < figures[side]["peak_bytes"] < 230 * 2**20


def test_different_output_and_failures_are_named(command):
    assert "DIFFERS" in command("compare", "--rounds", 2, "-c", f"print({IS_POOLED})").stdout
    failed = command("compare", "-c", f"assert not {IS_POOLED}, 'the cause'", status=1)
    assert "failed with the pool (status 1)" in failed.stderr and "the cause" in failed.stderr
    assert failed.stdout == ""
    assert "1 or more" in command("compare", "--rounds=0", "x.py", status=2).stderr
