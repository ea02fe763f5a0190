"""The C++ example builds against the installed header and library, and runs without Python."""

import subprocess
from pathlib import Path

import mempool

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "plan.cpp"


def test_the_cpp_example(tmp_path):
    library, program = Path(mempool.get_library()), tmp_path / "plan"
    strict = ["-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    found = [f"-I{mempool.get_include()}", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", *strict, EXAMPLE, *found, "-o", program], check=True)
    lines = subprocess.check_output([program], env={}, text=True).splitlines()
    placed = {name: int(number) for name, number in map(str.split, lines)}
    assert placed.pop("arena") == 5120
    assert [*placed.values()] in ([0, 4096, 0], [1024, 0, 1024])
