"""Measures the manual's figures again, and rewrites its tables and pictures.

A page marks each place with the command that fills it:

    <!-- python bench calls --brief -->
    ...
    <!-- end -->

All of them take about an hour, on a machine that should be doing nothing else.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from reporting import RESULTS

ROOT = Path(__file__).resolve().parents[1]
PLACE = re.compile(r"^<!-- python (.*) -->\n(?s:.*?)^<!-- end -->$", re.MULTILINE)


def measure(command: str) -> str:
    print("python", command, flush=True)
    start = time.time()
    run = subprocess.run(
        [sys.executable, *command.split()], cwd=ROOT, stdout=subprocess.PIPE, text=True
    )
    print(run.stdout, flush=True)
    if run.returncode:
        sys.exit(f"That ended with status {run.returncode}, so its figures were left as they are.")
    for picture in RESULTS.glob("*.png"):
        is_shown = any(f"({picture.name})" in page.read_text() for page in ROOT.glob("docs/*.md"))
        if is_shown and picture.stat().st_mtime > start:
            shutil.copy(picture, ROOT / "docs")
    return f"<!-- python {command} -->\n{run.stdout.strip()}\n<!-- end -->"


def update(page: Path, command: str) -> None:
    fresh = measure(command)
    page.write_text(PLACE.sub(lambda old: fresh if old[1] == command else old[0], page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", metavar="TEXT", help="that the commands contain")
    wanted = parser.parse_args().only
    for page in sorted(ROOT.glob("docs/*.md")):
        for command in PLACE.findall(page.read_text()):
            if wanted in command:
                update(page, command)


if __name__ == "__main__":
    main()
