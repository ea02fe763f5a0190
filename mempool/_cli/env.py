"""`mempool env`: prints the variables that `mempool run` would set."""

import json
import os
import re
import shlex
import site
import sys

from mempool._cli.command import BAD_INPUT
from mempool._cli.environment import Environment, callers_environment, pool_variables
from mempool._cli.options import OUTPUT_HELP, OUTPUT_OPTIONS, POOL_HELP, POOL_OPTIONS, parse_options

USAGE = "usage: mempool env [--format shell|docker|systemd|json] [options]"
HELP = f"""{USAGE}

Print variables that pool every Python started with them: eval "$(mempool env)"
MEMPOOL_DISABLE=1 makes them do nothing.

options:
  --format NAME  `export` lines for a shell (the default), ENV lines for a Dockerfile,
                 a systemd EnvironmentFile, or a JSON object, as in a Jupyter kernel.json
{OUTPUT_HELP}{POOL_HELP}"""
FORMATS = ("shell", "docker", "systemd", "json")
OPTIONS = POOL_OPTIONS | OUTPUT_OPTIONS | {"--format": f"one of {', '.join(FORMATS)}"}


def main(argv: list[str]) -> int:
    try:
        options, rest = parse_options(argv, OPTIONS)
        if "--help" in options:
            print(HELP, end="")
            return 0
        if rest:
            raise ValueError(f"unexpected {rest[0]!r}: to start a program, use `mempool run`")
        style = options.get("--format", "shell")
        if style not in FORMATS:
            raise ValueError(f"--format needs {OPTIONS['--format']}, not {style!r}")
        text = _format(_variables(options, is_for_this_shell=style == "shell"), style)
    except (ImportError, OSError, ValueError) as error:
        print(f"{USAGE}\nmempool env: error: {error}", file=sys.stderr)
        return BAD_INPUT
    sys.stdout.buffer.write(os.fsencode(text + "\n"))
    return 0


def _variables(options: dict[str, str], is_for_this_shell: bool) -> Environment:
    given = callers_environment()
    # Unlike a nested `run`, a second `env` replaces the settings of the first.
    earlier = {name: "" for name in given if name.startswith("MEMPOOL_RUN_")}
    given |= earlier
    if is_for_this_shell:
        return earlier | pool_variables(options, given)
    # An image, a unit or a kernel has a PYTHONPATH of its own, which only need should replace.
    variables = pool_variables(options, given | {"PYTHONPATH": "", "ASAN_OPTIONS": ""})
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if any(os.path.exists(os.path.join(folder, "mempool.pth")) for folder in folders):
        del variables["PYTHONPATH"]
    return variables


def _format(variables: dict[str, str], style: str) -> str:
    if style == "json":
        return json.dumps(variables, indent=2)
    return "\n".join(_line(name, value, style) for name, value in variables.items())


def _line(name: str, value: str, style: str) -> str:
    if style == "shell":
        return f"export {name}={shlex.quote(value)}"
    if "\n" in value:
        raise ValueError(f"{name} holds a line break, which the {style} format cannot")
    escaped = re.sub(r'(["$\\])', r"\\\1", value)
    return f'{"ENV " if style == "docker" else ""}{name}="{escaped}"'
