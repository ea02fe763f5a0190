"""Builds and runs the C tests under the sanitizers."""

import fcntl
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need Linux's linker")

C_TESTS = Path(__file__).resolve().parent / "c"
BUILD = C_TESTS.parents[1] / "build"
NAMES = sorted(path.stem for path in C_TESTS.glob("test_*.c"))
ADDRESS = "address,undefined"
# Those left out call from one thread at a time, and test_stress does so from many at once.
THREADED = sorted({*NAMES} - {"test_debug", "test_faults", "test_pool", "test_table"})


def make(sanitizers, program, *arguments):
    out = BUILD / f"c-{sanitizers.replace(',', '-')}"
    command = ["make", "-s", "-j2", "-C", C_TESTS, f"SANITIZE={sanitizers}", f"OUT={out}"]
    out.mkdir(parents=True, exist_ok=True)
    with open(out / "lock", "w") as lock:  # Tests that run in parallel share the objects.
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([*command, out / program], check=True)
    # Older sanitizer runtimes fail at random under newer kernels' address randomisation.
    unrandomised = ["setarch", "-R"] if subprocess.call(["setarch", "-R", "true"]) == 0 else []
    return subprocess.run([*unrandomised, *command, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("sanitizers", "name"),
    [*((ADDRESS, name) for name in NAMES), *(("thread", name) for name in THREADED)],
)
def test_under_sanitizers(name, sanitizers):
    # The planner's rounds are on one thread, and AddressSanitizer's run has them all.
    rounds = "10" if (name, sanitizers) == ("test_plan", "thread") else ""
    result = make(sanitizers, name, f"run-{name}", f"ARGS={rounds}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("mistake", ["stale", "overrun"])
@pytest.mark.parametrize("size", [100, 100_000])
def test_address_sanitizer_sees_into_the_pool(mistake, size):
    result = make(ADDRESS, "misuse", "run-misuse", f"ARGS={mistake} {size}")
    assert "use-after-poison" in result.stderr


def symbols(compiled, selection):
    command = ["nm", "--extern-only", selection, "--format=posix", compiled]
    return {line.split()[0] for line in subprocess.check_output(command, text=True).splitlines()}


def test_no_files_of_the_pool_call_each_other_in_a_ring():
    assert make(ADDRESS, "test_table", "run-test_table").returncode == 0
    layers = ["core", "host", "malloc"]
    folder = BUILD / f"c-{ADDRESS.replace(',', '-')}/csrc"
    sources = [path for layer in layers for path in (BUILD.parent / "csrc" / layer).glob("*.c")]
    objects = [folder / path.parent.name / f"{path.stem}.o" for path in sources]
    objects = [path for path in objects if path.stem != "preload"]
    homes = {name: path for path in objects for name in symbols(path, "--defined-only")}
    uses = {
        path: {homes[name] for name in symbols(path, "--undefined-only") if name in homes}
        for path in objects
    }
    assert len(list(TopologicalSorter(uses).static_order())) == len(objects) > 25
    for path, used in uses.items():
        assert all(
            layers.index(each.parent.name) <= layers.index(path.parent.name) for each in used
        )
