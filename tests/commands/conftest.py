import os
import subprocess
import sys
import textwrap
import venv

import pytest


@pytest.fixture
def command(tmp_path, tmp_path_factory):
    """Runs `mempool ARGUMENTS` in the test's folder, with these variables added."""
    cache = {"XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache")}

    def run(*arguments, status=0, stdin=subprocess.DEVNULL, **variables):
        result = subprocess.run(
            [sys.executable, "-m", "mempool", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | cache | {name: str(value) for name, value in variables.items()},
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """A Python without mempool."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder / "bin/python"


@pytest.fixture
def write(tmp_path):
    def write_file(name, text, mode=0o644):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    return write_file


@pytest.fixture
def probe(write):
    """A script that prints whether malloc is served, without importing NumPy."""
    return write(
        "probe.py",
        """
        import ctypes, mempool
        ctypes.CDLL(None).malloc(2**24)
        print("native" if mempool.process_stats().native_bytes >= 2**24 else "stock")
        """,
    )
