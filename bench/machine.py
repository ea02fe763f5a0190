"""Describes this machine."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from reporting import print_table


def find(pattern: str, path: str) -> str:
    match = re.search(pattern, Path(path).read_text()) if os.path.exists(path) else None
    return match[1] if match else "unknown"


def describe_machine() -> dict[str, str]:
    return {
        "Processor": find(r"model name\s*: (.*)", "/proc/cpuinfo"),
        "Cores": str(os.cpu_count()),
        "System": f"{platform.system()} {platform.release().split('-')[0]}",
        "C library": " ".join(platform.libc_ver()),
        "Huge pages": find(r"\[(.*)\]", "/sys/kernel/mm/transparent_hugepage/enabled"),
        "Python": platform.python_version(),
        "NumPy": version("numpy"),
    }


if __name__ == "__main__":
    machine = describe_machine()
    print_table([*machine], [[*machine.values()]])
