import subprocess
import sys
from pathlib import Path

SETUP = Path(__file__).resolve().parent.parent / "setup.py"


def test_on_windows_the_build_stops_before_it_needs_anything():
    code = "import runpy, sys; sys.platform = 'win32'; runpy.run_path(sys.argv[1])"
    result = subprocess.run([sys.executable, "-S", "-c", code, SETUP], capture_output=True)
    assert result.returncode == 1 and result.stderr.startswith(b"mempool does not run on Windows")
