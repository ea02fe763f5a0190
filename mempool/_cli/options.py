"""The options that `run`, `env` and `compare` share.

They are parsed by hand, because all that follows the program's name is the program's, and because
importing argparse would take a third of the time that we may add to start-up.
"""

POOL_OPTIONS = {"--arrays-only": None, "--cuda": None, "--limit": "a size, such as 8GiB or 80%"}
POOL_HELP = """\
  --arrays-only  pool arrays, and leave malloc alone
  --limit SIZE   cap each process's live array bytes: 8GiB, or 80% of the container's memory
  --cuda         pool CuPy's arrays too; the limit then also holds for each device
"""
OUTPUT_OPTIONS = {"--stats": None, "--trace": "a file to write, such as run.json"}
OUTPUT_HELP = """\
  --stats        say at exit, on standard error, what the pool did for each process
  --trace FILE   record which lines hold the memory, for `mempool report FILE`; or write
                 the report itself, if FILE ends in .html
"""


def parse_options(
    argv: list[str], known: dict[str, str | None]
) -> tuple[dict[str, str], list[str]]:
    """Return the options given, and what follows them. `known` describes each one's value."""
    options = {}
    rest = list(argv)
    while rest and rest[0].startswith("-") and rest[0][:2] not in ("-", "-m", "-c"):
        option, has_value, value = rest.pop(0).partition("=")
        if option == "--":
            break
        if option in ("-h", "--help"):
            return {"--help": ""}, []
        if option not in known or (has_value and known[option] is None):
            hint = "; Python's own options go after `python`" if option[:2] != "--" else ""
            raise ValueError(f"unknown option {option + has_value + value!r}{hint}")
        if known[option] and not has_value and rest:
            value = rest.pop(0)
        if known[option] and not value:
            raise ValueError(f"{option} needs {known[option]}")
        options[option] = value
    return options, rest
