"""The CUDA driver through ctypes, for test scripts. Importing it makes the first device current."""

import ctypes

MiB = 1 << 20
GRANULE = 2 * MiB
LEGACY, PER_THREAD = 1, 2
NOT_READY = 600

_library = ctypes.CDLL("libcuda.so.1")


class DriverError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} returned {code}")
        self.code = code


def status(name, *arguments):
    wide = [ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments]
    return getattr(_library, name)(*wide)


def call(name, *arguments):
    code = status(name, *arguments)
    if code:
        raise DriverError(name, code)


def make(name, *arguments):
    """For calls whose first parameter receives the result."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def push_context(device=0):
    call("cuCtxPushCurrent_v2", make("cuDevicePrimaryCtxRetain", device))


def allocate(size=64):
    return make("cuMemAlloc_v2", size)


def new_stream(blocking=False):
    return make("cuStreamCreate", int(not blocking))


def stream_id(stream):
    result = ctypes.c_uint64()
    call("cuStreamGetId", stream, ctypes.byref(result))
    return result.value


def record(stream):
    event = make("cuEventCreate", 0)
    call("cuEventRecord", event, stream)
    return event


def fill(address, byte, stream=LEGACY, size=64):
    call("cuMemsetD8Async", address, byte, size, stream)


def read(address, size=1):
    """Waits for the legacy stream and the blocking ones, but for no other."""
    target = ctypes.create_string_buffer(size)
    call("cuMemcpy", target, address, size)
    return list(target.raw)


def reserve(size):
    return make("cuMemAddressReserve", size, 0, 0, 0)


def create(size=GRANULE, device=0):
    return make("cuMemCreate", size, (ctypes.c_int * 8)(1, 0, 1, device), 0)


def map_at(address, physical, size=GRANULE, access=True):
    call("cuMemMap", address, size, 0, physical, 0)
    if access:
        call("cuMemSetAccess", address, size, (ctypes.c_int * 3)(1, 0, 3), 1)


def mapped(size=GRANULE, access=True):
    address, physical = reserve(size), create(size)
    map_at(address, physical, size, access)
    call("cuMemRelease", physical)
    return address


def begin_capture(stream, relaxed=True):
    call("cuStreamBeginCapture_v2", stream, 2 if relaxed else 0)


def end_capture(stream):
    graph = ctypes.c_uint64()
    call("cuStreamEndCapture", stream, ctypes.byref(graph))
    return make("cuGraphInstantiateWithFlags", graph, 0)


call("cuInit", 0)
push_context()
