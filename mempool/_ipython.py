"""`%load_ext mempool` installs the pool, and `%%mempool` traces a cell."""

import argparse
import ast
import re
import shlex
import traceback
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from mempool._files import check_destination
from mempool._install import install
from mempool._tracing import Trace
from mempool._tracing.stacks import name_in_notebook


def load(shell: Any) -> None:
    def mempool(line: str, cell: str) -> object:
        """Run the cell, and show which lines held its memory.

        %%mempool [--html FILE] [--save FILE]
        """
        return _trace_cell(shell, _parse(line), cell)

    install()
    shell.register_magic_function(mempool, "cell")


def _parse(line: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser("%%mempool", add_help=False, exit_on_error=False)
    parser.add_argument("--html", type=Path)
    parser.add_argument("--save", type=Path)
    try:
        options, unknown = parser.parse_known_args(shlex.split(line))
        if unknown:
            raise ValueError(f"%%mempool takes --html FILE and --save FILE, not {unknown[0]!r}")
        for path in filter(None, (options.html, options.save)):
            check_destination(path)
    except (argparse.ArgumentError, ValueError) as error:
        raise UsageError(str(error)) from None
    return options


def _cell_number(shell: Any) -> int:
    """Releases of IPython differ in whether the shell's own count has already moved on."""
    for frame, _ in traceback.walk_stack(None):
        name = name_in_notebook(frame.f_code.co_filename)
        match = re.fullmatch(r"Cell In\[(\d+)\]", name)
        if match:
            return int(match[1])
    return int(shell.execution_count)


def _trace_cell(shell: Any, options: argparse.Namespace, cell: str) -> object:
    source = "\n" + shell.transform_cell(cell)  # The notebook counts the line of `%%mempool`.
    name = shell.compile.cache(source, _cell_number(shell), raw_code=cell)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    # As in any cell, a last expression is the result.
    is_shown = tree.body and isinstance(tree.body[-1], ast.Expr)
    last = ast.Expression(tree.body.pop().value) if is_shown else None
    statements = shell.compile(tree, name, "exec")
    result = shell.compile(last, name, "eval") if last else "None"
    trace = Trace("cell")
    try:
        with trace:
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(result, shell.user_global_ns, shell.user_ns)
    finally:  # A cell that ran out of memory is the one that most needs its report.
        if trace._result:
            shown = {"text/plain": str(trace), "text/html": trace._repr_html_()}
            display(shown, raw=True)  # type: ignore[no-untyped-call]
            if options.save:
                trace.save(options.save)
            if options.html:
                trace.write_html(options.html)
