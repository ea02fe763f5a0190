import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def mempool_command(tmp_path):
    """Runs `mempool ARGUMENTS` in the test's folder, after writing `program` to program.py."""

    def run(*arguments, program=None, status=0):
        if program is not None:
            (tmp_path / "program.py").write_text(textwrap.dedent(program).lstrip("\n"))
        result = subprocess.run(
            [sys.executable, "-m", "mempool", *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
