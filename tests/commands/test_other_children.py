"""Children that are not Python neither die nor print because of the preloaded library."""

import shutil
import subprocess
from pathlib import Path

import pytest

import mempool

pytestmark = pytest.mark.linux
PRELOAD = Path(mempool.__file__).with_name("libmempool_preload.so")
CHILD = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
int main(void) {
    void *aligned, *block = realloc(memset(calloc(9, 9), 1, 81), 1 << 24);
    free(block);
    free(malloc(1 << 24));
    if (posix_memalign(&aligned, 4096, 1 << 24)) return 1;
    free(aligned);
    if (!dlsym(RTLD_DEFAULT, "malloc") || !dlopen(NULL, RTLD_NOW)) return 2;
    return !dlsym(RTLD_NEXT, "__asan_default_options");
}
"""


def build(tmp_path, *compiler, source=CHILD):
    arguments = [*compiler, "-fno-builtin", "-xc", "-", "-ldl", "-o", tmp_path / "child"]
    return subprocess.run(arguments, input=source, text=True, capture_output=True).returncode == 0


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs Debian's musl-tools")
def test_one_built_on_musl(command, tmp_path):
    assert build(tmp_path, "musl-gcc")
    assert command("run", "./child").stderr == ""


def test_one_on_an_older_glibc_is_asked_for_no_library_or_version():
    listing = subprocess.check_output(["readelf", "-dV", PRELOAD], text=True)
    assert "(SONAME)" in listing and "(NEEDED)" not in listing and "GLIBC" not in listing


def test_one_with_its_own_sanitizer_options(command, tmp_path):
    own_defaults = 'const char *__asan_default_options(void) { return "detect_leaks=0"; }'
    assert build(tmp_path, "cc", "-fsanitize=address", source="int main() {}")
    assert command("run", "sh", "-c", "ASAN_OPTIONS=detect_leaks=0 ./child").stderr == ""
    assert build(tmp_path, "cc", "-fsanitize=address", source="int main() {}" + own_defaults)
    assert command("run", "./child").stderr == ""


def test_a_32_bit_command(command, tmp_path):
    if not build(tmp_path, "cc", "-m32", source="int main() {}"):
        pytest.skip("needs Debian's gcc-multilib")
    assert command("run", "./child").stderr == ""
