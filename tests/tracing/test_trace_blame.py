"""Which line is charged, and what it is advised."""

import pytest

INSTALLED = "/env/lib/site-packages"


@pytest.fixture
def advice_on(mempool_command):
    """Runs a function as if it were in the given file."""

    def run(file, body):
        source = f"def call():\n    {body}"
        program = f"import numpy as np; exec(compile({source!r}, {file!r}, 'exec')); call()"
        mempool_command("run", "--trace=run.json", "program.py", program=program)
        text = mempool_command("report", "run.json").stdout
        return " ".join(text.partition("\nAdvice\n")[2].split("\n\n")[0].split())

    return run


@pytest.mark.parametrize("server", ["", "gunicorn"])
def test_an_installed_application_is_charged_not_its_entry_point(mempool_command, tmp_path, server):
    packages = tmp_path / "site-packages"
    for package, code in {
        "gunicorn": "import app\ndef main(): app.main()",
        "app": "import pandas\ndef main():\n    table = pandas.load()",
        "pandas": "import numpy\ndef load(): return numpy.ones(2**22)",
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


def test_a_few_large_arrays_among_many_tiny_ones_do_not_pile_up(advice_on):
    body = "tiny = [np.empty(1) for _ in range(40)]\n    return np.ones(2**21), np.ones(2**21)"
    text = advice_on(f"{INSTALLED}/sklearn/scaler.py", body)
    assert "made inside sklearn" in text and "pile up" not in text and "out=" not in text
    assert "pile up" not in advice_on("mine.py", body)


def test_arrays_that_a_loop_keeps_do(advice_on):
    # A slow pile that lasted until the end would be a leak, so the program goes on without it.
    body = "[np.ones(2**18) for _ in range(9)]\n    import time\n    time.sleep(0.5)"
    assert "pile up" in advice_on("mine.py", body)


@pytest.mark.linux
@pytest.mark.parametrize(
    "body",
    ["return np.ones(2**18)", "global kept; kept = np.zeros(2**28)", "import scipy.linalg"],
    ids=["trivial", "never written", "import"],
)
def test_there_is_no_advice_that_the_trace_does_not_support(advice_on, body):
    assert advice_on("mine.py", body) == ""
