"""`mempool run COMMAND` and `mempool env`: what is started, and in which environment."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import mempool

PACKAGE = Path(mempool.__file__).parent
PYTHON = sys.executable


@pytest.mark.linux
def test_every_kind_of_program_is_pooled(command, write, probe, tmp_path):
    shell = f'"{PYTHON}" probe.py\n'
    write("job.sh", shell)
    write("job", "#!/bin/sh\n" + shell)
    write("bin/tool", f"#!{PYTHON}\n{probe.read_text()}", 0o755)
    write("plain", probe.read_text())
    write("foreign", f"#!/absent/python3\n{probe.read_text()}", 0o755)
    write("package/__main__.py", probe.read_text())
    (tmp_path / "tool").mkdir()  # A folder does not hide the command of its name.
    programs = ["job.sh"], ["job"], ["tool"], ["plain"], ["./foreign"], ["package"]
    for program in *programs, ["python", "probe.py"], [PYTHON, "-u", "probe.py"]:
        assert command("run", *program, PATH=tmp_path / "bin").stdout == "native\n", program


def test_a_command_gets_its_status_and_the_default_signals(command):
    assert command("run", "sh", "-c", "yes | head -1; exit 5", status=5).stderr == ""
    command("run", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    assert "absent: no such script" in command("run", "absent", status=127).stderr


def test_starting_imports_next_to_nothing(command):
    code = "import sys; print(*sys.modules)"
    stock = subprocess.run([PYTHON, "-c", code], capture_output=True, text=True).stdout
    added = set(command("run", "-c", code).stdout.split()) - set(stock.split())
    assert not added & {"re", "typing", "functools", "enum", "numpy"}


@pytest.mark.linux
def test_arrays_only_wins_when_nested(command, probe):
    run = [PYTHON, "-m", "mempool", "run"]
    for outer, inner in (["--arrays-only"], []), ([], ["--arrays-only"]):
        result = command("run", *outer, *run, "--stats", *inner, probe)
        assert result.stdout == "stock\n" and "not malloc: --arrays-only" in result.stderr


@pytest.mark.linux
def test_the_users_entries_stay_behind_ours_which_come_once(command):
    show = ["sh", "-c", 'echo "$LD_PRELOAD"; echo "$PYTHONPATH"']
    result = command(
        "run", PYTHON, "-m", "mempool", "run", *show, LD_PRELOAD="libm.so.6", PYTHONPATH="/mine"
    )
    assert result.stdout.splitlines() == [
        f"{PACKAGE}/libmempool_preload.so:libm.so.6",
        f"{PACKAGE}/_boot:/mine",
    ]


@pytest.mark.linux
def test_address_sanitizer_still_sees_every_block(command, write, probe, tmp_path):
    source = write(
        "bad.c", "#include <stdlib.h>\nint main(int n){char*p=malloc(1<<20);p[n<<20]=1;}"
    )
    subprocess.run(["cc", "-w", "-fsanitize=address", source, "-o", tmp_path / "bad"], check=True)
    assert "heap-buffer-overflow" in command("run", "./bad", status=1).stderr
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    result = command("run", "--stats", probe, LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0")
    assert result.stdout == "stock\n" and "a sanitizer is loaded" in result.stderr


@pytest.mark.linux
@pytest.mark.parametrize("name", ["two words", "a:b"])
def test_an_installation_in_an_awkward_path(tmp_path, probe, name):
    shutil.copytree(PACKAGE, tmp_path / name / "mempool", ignore=shutil.ignore_patterns("*.pyc"))

    def run(cache):
        return subprocess.run(
            [PYTHON, "-m", "mempool", "run", "--stats", probe],
            cwd=tmp_path / name,
            env=os.environ | {"XDG_CACHE_HOME": str(cache)},
            capture_output=True,
            text=True,
        )

    assert run(tmp_path / "cache").stdout == "native\n"
    without_cache = run(probe / "cache")
    assert ("path with a space" if " " in name else "no ':'") in without_cache.stderr


def test_a_build_without_the_preload_pools_arrays_and_says_so(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "mempool", ignore=shutil.ignore_patterns("*_preload.so"))
    code = "import mempool, numpy; a = numpy.ones(9); assert mempool.process_stats().array_bytes"
    run = [PYTHON, "-m", "mempool", "run"]
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run([*run, "-c", code], cwd=tmp_path, stderr=stderr, check=True)
        os.write(terminal, b"the end")
        assert shown.read(200).startswith(b"mempool: pooling arrays, but not malloc")
    for options, expected in ([], False), (["--stats"], True):
        result = subprocess.run([*run, *options, "-c", code], cwd=tmp_path, capture_output=True)
        assert (b"not malloc: that needs the Linux build" in result.stderr) is expected


def test_a_python_without_mempool_is_left_alone(command, tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    code = "import sys; bytearray(2**24); print([n for n in sys.modules if 'mempool' in n])"
    result = command("run", "--stats", "bare/bin/python", "-c", code)
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_a_limit_may_be_a_share_of_the_memory(command):
    code = (
        "import mempool, numpy; print(mempool.default_pool().limit, mempool._core.HOST.memory_size)"
    )
    limit, whole = map(int, command("run", "--limit", "12.5%", "-c", code).stdout.split())
    assert limit == whole // 8
    for share in "0%", "101%", "nan%":
        assert "at most 100%" in command("run", "--limit", share, "x.py", status=2).stderr


@pytest.mark.linux
def test_env_pools_later_programs_and_can_be_replaced(probe, tmp_path):
    def use(options):
        return f'eval "$("{PYTHON}" -m mempool env {options})"; "{PYTHON}" probe.py'

    awkward = "/it's $HOME; `here`"
    script = "; ".join([use(""), use("--arrays-only"), use(""), 'echo "$PYTHONPATH"'])
    result = subprocess.run(
        ["sh", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": awkward},
        capture_output=True,
        text=True,
    )
    assert result.stdout == f"native\nstock\nnative\n{PACKAGE}/_boot:{awkward}\n"


def test_env_has_other_formats(command):
    variables = json.loads(command("env", "--format=json", "--limit", "80%").stdout)
    assert variables["MEMPOOL_RUN_LIMIT"] == "80%"
    line = f'PYTHONPATH="{PACKAGE}/_boot:/a \\"b\\" \\$c"'
    for style, start in ("docker", "ENV "), ("systemd", ""):
        assert start + line in command("env", "--format", style, PYTHONPATH='/a "b" $c').stdout
    assert "one of shell" in command("env", "--format", "csh", status=2).stderr
