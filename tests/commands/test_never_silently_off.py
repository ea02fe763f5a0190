"""Every Python under `mempool run` is either pooled or named."""

import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import mempool
from mempool._cli.program import isolating_option

PYTHON = sys.executable
LIMITED = (
    "import mempool, numpy; pool = mempool.default_pool(); kept = numpy.ones(2**17);"
    "print(pool.owns(kept), pool.limit)"
)


@pytest.mark.parametrize(
    "start", ["PYTHONPATH=src {}", "PYTHONPATH=wrapper:$PYTHONPATH {}", "{} -E"]
)
def test_the_pool_limit_and_trace_survive_the_loss_of_pythonpath(command, write, tmp_path, start):
    write("wrapper/sitecustomize.py", "import numpy")
    write("job.sh", f"{start.format(PYTHON)} -c '{LIMITED}'")
    result = command("run", "--limit=8MiB", "--trace=run.json", "job.sh")
    assert (result.stdout, result.stderr) == (f"True {2**23}\n", "")
    assert mempool.Trace.load(tmp_path / "run.json").devices["cpu"].peak_bytes >= 2**20


@pytest.mark.linux
def test_a_copy_that_is_only_on_the_path_is_started_or_named(command, bare_python, probe, tmp_path):
    shutil.copytree(Path(mempool.__file__).parent, tmp_path / "target/mempool")
    result = command("run", bare_python, probe, PYTHONPATH=tmp_path / "target")
    assert (result.stdout, result.stderr) == ("native\n", "")
    for module in tmp_path.glob("target/mempool/_core/pool.*.so"):
        module.unlink()
    result = command("run", bare_python, "-c0", PYTHONPATH=tmp_path / "target")
    assert "its mempool cannot be loaded" in result.stderr


def test_other_programs_import_nothing_of_ours():
    assert Path(sysconfig.get_path("platlib"), "mempool.pth").exists()
    code = "import sys; assert 'mempool' not in sys.modules"
    subprocess.run([PYTHON, "-c", code], check=True)


def test_a_python_without_mempool_is_named_once_in_each_run(command, bare_python):
    code = "import sys; bytearray(2**24); print([n for n in sys.modules if 'mempool' in n])"
    start = shlex.join([str(bare_python), "-c", code])
    for _ in range(2):
        result = command("run", "--stats", "sh", "-c", f"{start} 2>/dev/null; {start}; {start}")
        assert result.stdout == "[]\n" * 3
        [line] = result.stderr.splitlines()
        assert line.startswith(f"mempool: {bare_python} is not pooled") and "Install" in line


def test_it_is_named_where_nothing_can_be_remembered(command, bare_python, probe):
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c0'])"
    result = command("run", bare_python, "-c", code, XDG_CACHE_HOME=probe)
    assert result.stderr.count("is not pooled") == 1


@pytest.mark.linux
@pytest.mark.parametrize("start", ["PYTHONPATH=src {bare}", "{bare} -I", "{ours} -S", "{ours} -I"])
def test_a_python_that_shuts_us_out_is_named(command, bare_python, start):
    script = start.format(bare=bare_python, ours=PYTHON) + " -c 'bytes(2**24); bytes(2**25)'"
    [line] = command("run", "sh", "-c", script).stderr.splitlines()
    assert f"{bare_python if 'bare' in start else PYTHON} is not pooled" in line
    assert command("run", "sh", "-c", f"MEMPOOL_DISABLE=1 {script}").stderr == ""


@pytest.mark.parametrize("option", ["-I", "-S"])
def test_the_command_itself_is_named_at_once(command, option):
    [line] = command("run", "--arrays-only", PYTHON, option, "-c0").stderr.splitlines()
    assert f"{PYTHON} is not pooled: {option} keeps mempool out" in line


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("python3.13t -uI x.py", "-I"),
        ("python -W ignore -Xdev -S", "-S"),
        ("python -WI -X S x.py -I", None),
        ("python -uc I", None),
        ("python -mSimple -I", None),
        ("python-config -I", None),
    ],
)
def test_only_pythons_own_options_count(line, option):
    assert isolating_option(line.split()) == option


@pytest.mark.skipif(not sysconfig.get_config_var("Py_ENABLE_SHARED"), reason="needs libpython")
@pytest.mark.linux
def test_an_embedder_may_start_python_again(command, write, tmp_path):
    source = """
        #include <Python.h>
        int main(int count, char **arguments) {
            for (int i = 2; i < count; i++) {
                PyConfig config;
                PyConfig_InitPythonConfig(&config);
                PyConfig_SetBytesString(&config, &config.executable, arguments[1]);
                Py_InitializeFromConfig(&config);
                if (PyRun_SimpleString(arguments[i]) || Py_FinalizeEx()) return 1;
                free(memset(malloc(1 << 24), 1, 1 << 24));
            }
        }
    """
    setting = sysconfig.get_config_var
    flags = [
        f"-I{setting('INCLUDEPY')}",
        f"-L{setting('LIBDIR')}",
        f"-lpython{setting('LDVERSION')}",
    ]
    flags += [f"-Wl,-rpath,{setting('LIBDIR')}", "-o", tmp_path / "embedder"]
    subprocess.run(["cc", write("embedder.c", source), *flags], check=True)
    lives = ["print(len(b'x' * 2**24))"] * 3
    result = command("run", "./embedder", PYTHON, *lives)
    assert (result.stdout, result.stderr) == (f"{2**24}\n" * 3, "")
    errors = command(
        "run", "--stats", "--trace=t", "--limit=1G", "./embedder", PYTHON, *lives
    ).stderr
    assert errors.count("the pool was on") == errors.count("only a process's first") == 1
