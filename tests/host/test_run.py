"""`mempool run`: the program cannot tell, and its children are pooled too."""

import os
import signal
import subprocess
import sys

import pytest

RUN = [sys.executable, "-m", "mempool", "run"]
INSTALLED_COMMAND = [os.path.join(os.path.dirname(sys.executable), "mempool"), "run"]

OBSERVER = """
import signal, sys
print(__name__, globals().get("__file__"), getattr(__spec__, "name", None), sorted(globals()))
print(sys.argv, sys.orig_argv[1:], sys.path, sys.flags, "numpy" in sys.modules)
print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGPIPE)])
finders = sys.meta_path
import numpy
print(type(numpy.__loader__), type(numpy.__spec__.loader), len(finders), finders is sys.meta_path)
def fail():
    raise KeyError(numpy.ones(3).sum())
fail()
"""


def outcome(command, folder, **options):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "program",
    [
        ["sub/program.py", "--stats", "-m", "two words"],
        ["-m", "sub.program", "--help"],
        ["-c", OBSERVER, "--limit"],
        ["-"],
        ["missing.py"],
        ["-c", "import sys; sys.exit(42)"],
        ["-c", "import numpy, os; numpy.ones(9); os.kill(os.getpid(), 15)"],
    ],
)
def test_it_is_as_under_python(tmp_path, program):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/program.py").write_text(OBSERVER)
    expected = outcome([sys.executable, *program], tmp_path, input=OBSERVER)
    assert outcome([*RUN, *program], tmp_path, input=OBSERVER) == expected


def test_the_installed_command_pools_limits_and_reports(tmp_path):
    code = "import numpy as np; a = np.ones(1000); print('made'); np.ones(1 << 20)"
    status, out, err = outcome(
        [*INSTALLED_COMMAND, "--stats", "--limit", "1MiB", "-c", code], tmp_path
    )
    assert (status, out) == (1, "made\n") and "MemoryError" in err
    assert [line.split()[1] for line in err.splitlines() if "failure_count" in line] == ["1"]


@pytest.mark.parametrize("start", [["-O", "-m", "mempool"], ["-Om", "mempool"], ["-Ommempool"]])
def test_pythons_options_reach_the_program(tmp_path, start):
    command = [sys.executable, *start, "run", "-c", "print(__debug__)"]
    assert outcome(command, tmp_path) == (0, "False\n", "")


def test_interrupts_reach_the_program():
    # Python can miss a signal that comes just before a sleep, and a background job ignores it.
    code = "import numpy, time; numpy.ones(10**6); print(flush=True)\n"
    code += "for _ in range(600): time.sleep(0.1)"
    with subprocess.Popen(
        [*RUN, "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in run.stderr.read() and run.wait() == -signal.SIGINT


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import numpy; mark = 'mine'")
    code = (
        "import sitecustomize, numpy, mempool;"
        "print(sitecustomize.mark, mempool.default_pool().owns(numpy.ones(1)))"
    )
    paths = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": paths}
    assert outcome([*RUN, "-c", code], tmp_path, env=environment) == (0, "mine True\n", "")


def test_importing_numpy_makes_no_other_threads_import_skip_a_finder(tmp_path):
    code = """if True:
        import sys, threading
        entered, imported = threading.Event(), threading.Event()
        def go_through_finders():
            finders, met = list(sys.meta_path), []
            for finder in sys.meta_path:
                met.append(finder)
                entered.set()
                imported.wait()
            print(met == finders)
        threading.Thread(target=go_through_finders).start()
        entered.wait()
        import numpy
        imported.set()
    """
    assert outcome([*RUN, "-c", code], tmp_path) == (0, "True\n", "")


@pytest.mark.parametrize("first", ["install()", "Pool().zeros(1)", "plan", "Pool().__enter__()"])
def test_the_program_may_use_mempool_before_numpy(tmp_path, first):
    code = (
        f"import mempool; mempool.{first}; import contextvars, numpy;"
        "print(mempool.default_pool().owns(contextvars.Context().run(numpy.ones, 1)))"
    )
    assert outcome([*RUN, "-c", code], tmp_path) == (0, "True\n", "")


def test_children_are_pooled(tmp_path):
    (tmp_path / "parent.py").write_text("""
import multiprocessing

def pooled(_):
    import mempool, numpy
    pool = mempool.default_pool()
    return pool.owns(numpy.ones(10)) and pool.limit == 1 << 30

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as workers:
            print(workers.map(pooled, [0]))
    from joblib import Parallel, delayed
    print(Parallel(2)([delayed(pooled)(0)]))
""")
    status, out, err = outcome([*RUN, "--stats", "--limit=1GiB", "parent.py"], tmp_path)
    assert (status, out) == (0, "[True]\n" * 4) and err.count("peak_usage") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a script"),
        (["-m"], "name a script"),
        (["--limit"], "needs a size"),
        (["--limit", "much", "x.py"], "cannot read --limit 'much'"),
        (["-="], "unknown option '-='"),
        (["--fast", "x.py"], "unknown option '--fast'"),
    ],
)
def test_bad_arguments_name_their_cause(tmp_path, arguments, cause):
    status, _, err = outcome([*RUN, *arguments], tmp_path)
    assert status == 2 and cause in err


@pytest.mark.linux
@pytest.mark.parametrize(
    ("options", "given", "found"),
    [([], None, "system"), ([], "mimalloc", "mimalloc"), (["--arrays-only"], None, None)],
)
def test_arrow_uses_malloc_unless_the_user_chose(monkeypatch, options, given, found):
    monkeypatch.delenv("ARROW_DEFAULT_MEMORY_POOL", raising=False)
    if given:
        monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", given)
    code = """if True:
        import os
        from mempool._cli.environment import stock_environment
        for environment in os.environ, stock_environment(os.environ):
            print(environment.get("ARROW_DEFAULT_MEMORY_POOL"))
    """
    command = [sys.executable, "-m", "mempool", "run", *options, "-c", code]
    assert subprocess.check_output(command, text=True).split() == [str(found), str(given)]
