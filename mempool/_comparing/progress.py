"""Shows how far a race has come: as a bar on a terminal, and elsewhere as a line for each round."""

import os
import sys
import time

BAR_WIDTH = 20
CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, rounds: int, runs_per_round: int) -> None:
        self._rounds = rounds
        self._runs_per_round = runs_per_round
        self._begun = 0
        self._start = 0.0
        self._has_bar = os.isatty(2) and os.environ.get("TERM") != "dumb"

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self._show("")

    def say(self, line: str) -> None:
        self._show(line + "\n")

    def begin_run(self, name: str) -> None:
        if not self._begun:
            self._start = time.monotonic()
        if self._has_bar:
            total = self._rounds * self._runs_per_round
            bar = "#" * (BAR_WIDTH * self._begun // total)
            self._show(f"[{bar:.<{BAR_WIDTH}}] {self._begun + 1} of {total}: {name}{self._left()}")
        self._begun += 1

    def end_round(self, seconds: dict[str, float]) -> None:
        if not self._has_bar:
            number = self._begun // self._runs_per_round
            times = ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items())
            self.say(f"round {number} of {self._rounds}: {times}{self._left()}")

    def _left(self) -> str:
        runs = self._rounds * self._runs_per_round - self._begun
        if not self._begun or not runs:
            return ""
        seconds = (time.monotonic() - self._start) / self._begun * runs
        amount = f"{seconds / 60:.0f} min" if seconds > 120 else f"{max(seconds, 1):.0f} s"
        return f"; about {amount} left"

    def _show(self, text: str) -> None:
        print(CLEAR_LINE * self._has_bar + text, end="", file=sys.stderr, flush=True)
