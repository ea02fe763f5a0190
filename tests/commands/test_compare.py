"""`mempool compare`, on real programs. No test depends on which contender is faster."""

import json
import os
import signal
import subprocess
import sys

import pytest

from mempool._trace_files import is_running

IS_POOLED = "'mempool' in __import__('sys').modules"
SERVICE = """
    import os, time
    while not os.path.exists("request"):
        time.sleep(0.01)
    kept, passing = b"k" * 2**25, b"p" * 2**26
    del passing
    if "mempool" in __import__("sys").modules:
        __import__("mempool").trim()
    with open("pids", "a") as file:
        print(os.getpid(), file=file)
    os.unlink("request")
    time.sleep(60)
"""
LOAD = "touch request; while [ -e request ]; do sleep 0.01; done"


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


@pytest.mark.linux
def test_a_worker_that_nobody_waits_for_is_counted(command):
    code = """if True:
        import mmap, os, time
        reader, writer = os.pipe()
        if not os.fork():
            pages = mmap.mmap(-1, 5000 * mmap.PAGESIZE)
            pages[:: mmap.PAGESIZE] = bytes(5000)
            while time.process_time() < 0.2:
                pass
        else:
            os.close(writer)
            os.read(reader, 1)
    """
    figures = json.loads(command("compare", "--rounds=1", "--json", "-c", code).stdout)
    for side in "stock", "mempool":
        assert figures[side]["cpu_seconds"] > 0.2 and figures[side]["page_faults"] > 5000


def test_there_is_no_verdict_if_the_pool_was_off(command, bare_python):
    def refusal(*program, **variables):
        result = command("compare", *program, status=1, **variables)
        assert result.stdout == "" and "no verdict" in result.stderr
        return result.stderr

    assert f"{bare_python} is not pooled" in refusal(bare_python, "-c0")
    wrapper = f"import os; os.system('{bare_python} -c0 2>/dev/null')"
    assert f"{bare_python} is not pooled" in refusal("-c", wrapper)
    assert "started no Python" in refusal("true")
    assert "-I keeps mempool out" in refusal(sys.executable, "-Ic0")
    assert "MEMPOOL_DISABLE" in refusal("-c0", MEMPOOL_DISABLE=1)


@pytest.mark.linux
def test_each_peer_runs_as_its_printed_line_would(command, write, tmp_path):
    write(
        "my job.py",
        f"""
        import os
        maps = open("/proc/self/maps").read() + os.environ.get("GLIBC_TUNABLES", "")
        names = [name for name in ("jemalloc", "tcmalloc", "mimalloc", "glibc.m") if name in maps]
        seen = "+".join(["mempool"] * ({IS_POOLED}) + names).replace("glibc.m", "glibc-tuned")
        print(seen or "stock", file=open("seen", "a"))
        assert seen != "mempool+glibc-tuned", "the cause"
        """,
    )
    result = command("compare", "--peers", "--rounds=1", "--json", "--limit=1G", "my job.py")
    figures = json.loads(result.stdout)
    assert "the cause" in figures["failed"].pop("mempool+glibc-tuned") and not figures["failed"]
    finished = {"stock", "mempool", *figures["peers"]}
    assert {*(tmp_path / "seen").read_text().split()} == {*finished, "mempool+glibc-tuned"}
    assert {figures["fastest"], figures["leanest"], "glibc-tuned"} <= finished
    assert "run --limit 1G 'my job.py'" in figures["commands"]["mempool"]
    for name in finished:
        subprocess.run(figures["commands"][name], shell=True, cwd=tmp_path, check=True)
        assert (tmp_path / "seen").read_text().split()[-1] == name


@pytest.mark.linux
def test_a_service_is_loaded_rested_and_stopped(command, write, tmp_path):
    write("service.py", SERVICE)
    load = f'{LOAD}; test -z "$MEMPOOL_RUN_PREFIX$LD_PRELOAD"'
    result = command("compare", "--rounds=1", "--json", "--rest=0.1", "--load", load, "service.py")
    for figures in map(json.loads(result.stdout).get, ["stock", "mempool"]):
        assert 2**25 < figures["idle_bytes"] < 2**26 < figures["peak_bytes"] - 2**25
        assert figures["seconds"] < 30 and figures["cpu_seconds"] > 0
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 3 and not any(map(is_running, map(int, pids)))


@pytest.mark.linux
def test_a_failed_service_or_load_is_named(command, write):
    failed = command("compare", "--load", "sleep 60", "-c", "exit('the cause')", status=1).stderr
    assert "service ended before it was stopped without the pool (status 1)" in failed
    assert "the cause" in failed
    failed = command("compare", "--load", "exit 3", write("service.py", SERVICE), status=1).stderr
    assert "the load command failed without the pool (status 3)" in failed
    assert "needs --load" in command("compare", "--rest=1", "-c0", status=2).stderr
    assert "seconds" in command("compare", "--load=true", "--rest=nan", "-c0", status=2).stderr


def test_stopping_the_comparison_stops_the_program(command, tmp_path):
    code = "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True)\n"
    code += "time.sleep(0.2); os.kill(os.getppid(), 15); time.sleep(60)"
    command("compare", "-c", code, status=128 + signal.SIGTERM)
    assert not is_running(int((tmp_path / "pid").read_text()))


def test_a_terminal_is_shown_a_bar():
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run(
            [sys.executable, "-m", "mempool", "compare", "--rounds=1", "-c0"],
            stdin=subprocess.DEVNULL,
            stderr=stderr,
            env=os.environ | {"TERM": "xterm"},
            check=True,
        )
        assert b"[##########..........] 2 of 2" in shown.read(2000)
