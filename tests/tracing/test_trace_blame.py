"""Which line is charged, and what it is advised."""

import numpy as np
import pytest

import mempool

INSTALLED = "/env/lib/site-packages"


def function(file, body, **names):
    exec(compile(f"def call():\n    {body}", file, "exec"), names := {"np": np, **names})
    return names["call"]


def report_on(call):
    with mempool.trace() as trace:
        call()
    return " ".join(str(trace).split())


@pytest.mark.parametrize("server", ["", "gunicorn"])
def test_an_installed_application_is_charged_not_its_entry_point(mempool_command, tmp_path, server):
    packages = tmp_path / "site-packages"
    for package, code in {
        "gunicorn": "import app\ndef main(): app.main()",
        "app": "import pandas\ndef main():\n    table = pandas.load()",
        "pandas": "import numpy\ndef load(): return numpy.ones(2**20)",
    }.items():
        (packages / package).mkdir(parents=True)
        (packages / package / "__init__.py").write_text(code)
    program = f"""
        import sys
        sys.path.insert(0, {str(packages)!r})
        from {server or "app"} import main
        sys.exit(main())
    """
    mempool_command("run", "--trace=run.json", "program.py", program=program)
    lines = mempool_command("report", "run.json").stdout.splitlines()
    first = lines.index("Lines holding the peak (host memory)") + 2
    assert lines[first].endswith(" app/__init__.py:3 in main") and "via pandas/" in lines[first + 2]


def test_a_few_large_arrays_among_many_tiny_ones_do_not_pile_up():
    body = "tiny = [np.empty(1) for _ in range(40)]\n    return np.empty(2**18), np.empty(2**18)"
    text = report_on(function(f"{INSTALLED}/sklearn/scaler.py", body))
    assert "made inside sklearn" in text and "pile up" not in text and "out=" not in text
    assert "pile up" not in report_on(function("mine.py", body))


def test_arrays_that_a_loop_keeps_do():
    assert "pile up" in report_on(function("mine.py", "[np.ones(2**15) for _ in range(9)]"))
