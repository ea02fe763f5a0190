"""What `mempool compare` concludes. The runs are made up, so that no test depends on a timing."""

import math
import random

import pytest

from mempool._comparing.measurement import Run
from mempool._comparing.race import schedule
from mempool._comparing.text import describe
from mempool._comparing.verdict import judge, rank, student_t, summarise

STEADY = [2.0, 2.02, 1.98, 2.01, 1.99]


def runs(seconds, cpu=None, outputs="a", peak=2**20):
    return [
        Run(each, cpu or each, 1000, peak, outputs[number % len(outputs)])
        for number, each in enumerate(seconds)
    ]


def scaled(factor, seconds=STEADY):
    return [factor * each for each in reversed(seconds)]


@pytest.mark.parametrize(
    ("stock", "pooled", "verdict", "words"),
    [
        (
            runs(STEADY),
            runs(scaled(0.5)),
            "faster",
            "2.00 times as fast (95% interval 1.99 to 2.01)",
        ),
        (runs(STEADY), runs(scaled(2)), "slower", "slower with mempool, 0.50"),
        (runs(STEADY), runs(scaled(0.99)), "same", "about the same with mempool"),
        (runs([2]), runs([1]), "unsure", "at least 3 rounds"),
        (runs([2, 2]), runs([1, 1]), "unsure", "at least 3 rounds"),
        (runs([2, 3, 4]), runs([2, 3, 4]), "unsure", "load drifted"),
        (runs([2, 3, 4]), runs([1.8, 2.7, 3.6]), "unsure", "load drifted"),
        (runs([8, 9, 12]), runs([2, 2.3, 3]), "faster", "CPU time: 75% less"),
        (runs([1.3, 1.5, 1.6], cpu=1), runs([1, 1.05, 1.1], cpu=1), "unsure", "load drifted"),
        (runs([2, 2.1, 2.2], cpu=1), runs([1.94, 2.04, 2.13], cpu=1), "unsure", "not CPU time"),
        (runs([2, 2.1, 2.2]), runs([2.2, 2.1, 2]), "unsure", "disagree"),
    ],
)
def test_verdicts(stock, pooled, verdict, words):
    result = summarise({"stock": stock, "mempool": pooled})
    assert result["verdict"] == verdict and words in describe(result)
    assert ("times as fast" in describe(result)) == (verdict != "unsure")


def test_the_speed_up_is_the_ratio_of_the_tables_times():
    result = summarise({"stock": runs([1, 1, 9]), "mempool": runs([1.2, 1.2, 1.3])})
    assert result["speedup"] == pytest.approx(
        result["stock"]["seconds"] / result["mempool"]["seconds"]
    )


@pytest.mark.parametrize("rounds", [3, 7])
def test_a_program_seldom_beats_itself_while_other_jobs_come_and_go(rounds):
    chance, decided = random.Random(0), 0
    for _ in range(400):
        times, is_busy = ([], []), False
        for order in schedule([0, 1], rounds, chance):
            for side in order:
                is_busy ^= chance.random() < 0.3
                times[side].append((1 + is_busy) * chance.lognormvariate(0, 0.02))
        decided += judge(*map(runs, times)).verdict in ("faster", "slower")
    assert decided <= 400 / 20


def test_student_t_matches_its_closed_forms_and_its_limit():
    assert student_t(1, 0.05) == pytest.approx(math.tan(0.475 * math.pi))
    assert student_t(2, 0.01) == pytest.approx(0.99 * math.sqrt(2 / (1 - 0.99**2)))
    assert [round(student_t(freedom, 0.05), 2) for freedom in (5, 6, 1000)] == [2.57, 2.45, 1.96]


def test_varying_output_proves_nothing():
    varying = summarise({name: runs([2, 2], outputs="ab") for name in ("stock", "mempool")})
    assert not varying["same_output"] and "even without the pool" in describe(varying)


def ranked(field):
    extras = {
        "commands": {name: f"use {name}" for name in field},
        "failed": {},
        "not_installed": [],
    }
    return describe(summarise(field) | rank(field) | extras)


def test_the_best_are_named_even_when_they_are_not_us():
    text = ranked(
        {
            "stock": runs(STEADY),
            "mempool": runs(scaled(0.9)),
            "jemalloc": runs(scaled(0.5)),
            "mempool+jemalloc": runs(scaled(0.502)),
            "tcmalloc": runs(STEADY, peak=2**19),
            "mimalloc": runs(scaled(0.1), outputs="b", peak=1),
        }
    )
    assert text.endswith(
        "Fastest: jemalloc, 2.00 times as fast as stock. It cannot be told from mempool+jemalloc.\n"
        "    use jemalloc\n"
        "Leanest: tcmalloc, with 50% less memory than stock.\n"
        "    use tcmalloc\n"
        "Passed over, since the output DIFFERS: mimalloc."
    )


def test_a_lead_within_the_noise_is_no_win():
    field = {"stock": runs(STEADY), "mempool": runs(STEADY), "jemalloc": runs(scaled(0.99))}
    assert "jemalloc, but it cannot be told from stock" in ranked(field)
