"""Our declarations of the driver agree with cuda.h, from NVIDIA's own wheel."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OURS = (ROOT / "csrc/device/cuda_driver.h").read_text()

TYPES = {
    "mp_cuda_result": "CUresult",
    "mp_cuda_device": "CUdevice",
    "mp_cuda_address": "CUdeviceptr",
    "mp_cuda_physical": "CUmemGenericAllocationHandle",
    "mp_cuda_context": "CUcontext",
    "mp_cuda_stream": "CUstream",
    "mp_cuda_event": "CUevent",
    "mp_cuda_device_attribute": "CUdevice_attribute",
    "mp_cuda_pointer_attribute": "CUpointer_attribute",
    "mp_cuda_granularity": "CUmemAllocationGranularity_flags",
    "mp_cuda_capture_status": "CUstreamCaptureStatus",
    "mp_cuda_capture_mode": "CUstreamCaptureMode",
    "mp_cuda_location": "CUmemLocation",
    "mp_cuda_physical_properties": "CUmemAllocationProp",
    "mp_cuda_access": "CUmemAccessDesc",
    "mp_cuda_graph": "CUgraph",
    "mp_cuda_node": "CUgraphNode",
    "mp_cuda_user_object": "CUuserObject",
    "mp_cuda_capture_id": "cuuint64_t",
    "executable_handle": "CUgraphExec",
}
FIELDS = {
    "mp_cuda_location": {"type": "type", "id": "id"},
    "mp_cuda_access": {"location": "location", "flags": "flags"},
    "mp_cuda_physical_properties": {
        "type": "type",
        "shareable_handle_types": "requestedHandleTypes",
        "location": "location",
        "windows_metadata": "win32HandleMetaData",
        "compression": "allocFlags.compressionType",
        "rdma_capable": "allocFlags.gpuDirectRDMACapable",
        "usage": "allocFlags.usage",
        "reserved": "allocFlags.reserved",
    },
}
EVERY_CALL = "MP_CUDA_CALLS(CHECK) MP_CUDA_NEWER_CALLS(CHECK) CUPY_ONLY_CALLS(CHECK)"


@pytest.fixture
def compile_checks(tmp_path):
    """Compiles static assertions against both headers, and returns the compiler's complaints."""
    nvidia = importlib.util.find_spec("nvidia")
    folders = nvidia.submodule_search_locations if nvidia else []
    headers = sorted(path for folder in folders for path in Path(folder).glob("*/include/cuda.h"))
    if not headers:
        pytest.skip("NVIDIA's CUDA runtime wheel is not installed")

    def compile_(*lines):
        source = tmp_path / "checks.c"
        source.write_text("\n".join([*lines, ""]))
        command = ["cc", "-std=gnu11", "-fsyntax-only", f"-I{ROOT / 'csrc'}", source]
        command += ["-include", ROOT / "tests/cuda_double/driver/cupy_calls.h"]
        results = [
            subprocess.run([*command, "-include", header], capture_output=True, text=True)
            for header in headers
        ]
        return "".join(result.stderr for result in results)

    return compile_


def check(condition):
    return f'_Static_assert({condition}, "{condition}");'


def test_constants(compile_checks):
    names = re.findall(r"^    MP_(CU\w+) = ", OURS, re.MULTILINE)
    names += re.findall(r"^#define MP_(CU_\w+) ", OURS, re.MULTILINE)
    assert len(names) > 50
    assert compile_checks(*(check(f"(long)MP_{name} == (long){name}") for name in names)) == ""


def test_type_sizes_and_struct_layouts(compile_checks):
    assert set(re.findall(r"(mp_cuda_\w+);", OURS)) - set(TYPES) == {"mp_cuda_driver"}
    checks = [
        check(f"{measure}({ours}) == {measure}({theirs})")
        for ours, theirs in TYPES.items()
        for measure in ("sizeof", "_Alignof")
    ]
    for struct, fields in FIELDS.items():
        for ours, theirs in fields.items():
            checks += [
                check(f"offsetof({struct}, {ours}) == offsetof({TYPES[struct]}, {theirs})"),
                check(f"sizeof(({struct} *)0)->{ours} == sizeof(({TYPES[struct]} *)0)->{theirs}"),
            ]
    assert compile_checks(*checks) == ""


def test_signatures(compile_checks):
    renames = [f"#define {ours} {theirs}" for ours, theirs in TYPES.items()]
    macro = (
        "#define CHECK(name, suffix, parameters) _Static_assert("
        "__builtin_types_compatible_p(__typeof__(&name), CUresult (*) parameters), #name);"
    )
    assert compile_checks(*renames, macro, EVERY_CALL) == ""
    assert "cuMemAlloc" in compile_checks(*renames, "#define size_t int", macro, EVERY_CALL)


def test_symbols_are_the_versions_that_the_header_selects(compile_checks):
    lines = [
        # Its _v2 came with CUDA 12.8. Later drivers keep the first, with the same parameters.
        "#undef cuEventElapsedTime",
        "#define TEXT(symbol) #symbol",
        "#define CHECK(name, suffix, parameters) "
        "_Static_assert(!__builtin_strcmp(TEXT(name), #name #suffix), #name);",
    ]
    assert compile_checks(*lines, EVERY_CALL) == ""
    assert "cuMemAlloc" in compile_checks(*lines, "CHECK(cuMemAlloc, , ())")
