"""The `mempool` command. Each subcommand is a module here with `main(argv) -> int`."""

import sys

PROMISE = "Makes Python's array programs faster, with the same results and about the same memory."
COMMANDS = {
    "run": "run a Python program, or any command, with its memory in the pool",
    "env": "print the variables that pool programs started some other way",
    "compare": "measure whether the pool helps a program",
    "plan": "pack buffers with known lifetimes into the smallest space",
    "report": "show where a traced program's bytes went",
    "sparsity": "measure an array's zeros, and what sparse formats would save",
}


def main() -> int:
    # No argparse at this level: importing it would delay every `mempool run`.
    name, *arguments = sys.argv[1:] or [""]
    if name in COMMANDS:
        status: int = __import__(f"mempool._cli.{name}", fromlist=["main"]).main(arguments)
        return status
    if name == "--version":
        from mempool import __version__

        print(f"mempool {__version__}")
        return 0
    listing = "".join(f"  {command:10}{purpose}\n" for command, purpose in COMMANDS.items())
    usage = f"usage: mempool COMMAND [--help] ...\n\n{PROMISE}\n\ncommands:\n{listing}"
    if name in ("-h", "--help"):
        print(usage, end="")
        return 0
    problem = f"unknown command {name!r}" if name else "a command is needed"
    print(f"{usage}\nmempool: error: {problem}", file=sys.stderr)
    return 2
