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


def test_env_has_other_formats(command, tmp_path):
    variables = json.loads(command("env", "--format=json", "--limit", "80%").stdout)
    assert variables["MEMPOOL_RUN_LIMIT"] == "80%"
    for style, start in ("docker", "ENV "), ("systemd", ""):
        text = command("env", "--format", style, "--trace", 'a "b" $c', PYTHONPATH="/mine").stdout
        assert f'{start}MEMPOOL_RUN_TRACE="{tmp_path}/a \\"b\\" \\$c"' in text
        assert "PYTHONPATH" not in text
    assert "one of shell" in command("env", "--format", "csh", status=2).stderr


@pytest.mark.linux
def test_saved_variables_pool_until_they_are_disabled(command, probe, tmp_path):
    saved = json.loads(command("env", "--format=json", "--stats", PYTHONPATH="/mine").stdout)
    assert "PYTHONPATH" not in saved
    for disable, expected in ("0", "native\n"), ("1", "stock\n"):
        environment = os.environ | saved | {"MEMPOOL_DISABLE": disable}
        result = subprocess.run([PYTHON, probe], env=environment, capture_output=True, text=True)
        assert (result.stdout, result.stderr == "") == (expected, disable == "1")


def test_a_disabled_run_only_runs_the_program(command, tmp_path):
    result = command("run", "--stats", "--trace=run.json", "env", MEMPOOL_DISABLE=1)
    assert "MEMPOOL_RUN" not in result.stdout and "libmempool" not in result.stdout
    assert result.stderr == "" and not any(tmp_path.iterdir())


@pytest.mark.linux
@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_environment_is_the_callers_but_for_our_variables(given):
    shown = subprocess.check_output([PYTHON, "-m", "mempool", "run", "env"], env=given, text=True)
    ours = "MEMPOOL_RUN_", "PYTHONPATH=", "LD_PRELOAD=", "ASAN_OPTIONS="
    assert dict(line.split("=") for line in shown.split() if not line.startswith(ours)) == given


@pytest.mark.parametrize("name", ["tool", "tool.py"])
@pytest.mark.parametrize("line", ["{} -O", " {} -O\r", "/usr/bin/env -S {} -O"])
def test_a_files_interpreter_and_flags_are_honoured(command, bare_python, tmp_path, name, line):
    script = "import sys; print(sys.executable, __debug__, sys.argv)"
    (tmp_path / name).write_text(f"#!{line.format(bare_python)}\n{script}")
    assert command("run", name, "-x").stdout == f"{bare_python} False ['{name}', '-x']\n"


def test_env_python_is_sought_on_path_except_for_a_py_file(command, write, bare_python):
    for name, expected in ("tool", bare_python), ("tool.py", PYTHON):
        write(name, "#!/usr/bin/env python\nimport sys; print(sys.executable)", 0o755)
        assert command("run", name, PATH=bare_python.parent).stdout == f"{expected}\n"


@pytest.mark.parametrize("absent", ["/absent/python3", r"C:\Python\python.exe"])
def test_a_python_that_does_not_exist_is_replaced_but_not_in_silence(command, write, absent):
    result = command("run", write("old.py", f"#!{absent}\nprint('ran')"))
    assert result.stdout == "ran\n" and f"{absent}, which does not exist" in result.stderr


def test_a_command_beside_mempool_is_not_passed_over_in_silence(command, write, tmp_path):
    beside = Path(PYTHON).with_name("mempool")
    other = write("other/mempool", "#!/bin/sh\necho other", 0o755)
    result = command("run", "mempool", PATH=other.parent)
    assert result.stdout == "other\n" and f"name {beside}" in result.stderr
    (tmp_path / "mempool.d").symlink_to(beside.parent)
    assert command("run", "mempool", "--version", PATH=tmp_path / "mempool.d").stderr == ""
