"""Work that is still pending when the host goes on. On a GPU it is real kernels. The double's
kernels compute nothing, but there all work stays pending until something waits for it."""

import cupy
import numpy as np

try:
    import cuda_double
except ImportError:
    cuda_double = None

CYCLES_PER_SECOND = 2e9
KERNELS = """
extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

extern "C" __global__ void fill(unsigned char *bytes, int byte, unsigned long long size) {
    unsigned long long at = blockIdx.x * blockDim.x + threadIdx.x;
    for (; at < size; at += gridDim.x * blockDim.x) bytes[at] = byte;
}
"""


def delay(stream, seconds=0.5):
    if cuda_double:
        _scratch.memset_async(0, 1, stream)
    else:
        _spin((1,), (1,), (np.int64(seconds * CYCLES_PER_SECOND),), stream=stream)


def fill(pointer, byte, size, stream):
    if cuda_double:
        pointer.memset_async(byte, size, stream)
    else:
        arguments = np.uint64(pointer.ptr), np.int32(byte), np.uint64(size)
        _fill((256,), (256,), arguments, stream=stream)


if cuda_double:
    _scratch = cupy.cuda.MemoryPointer(cupy.cuda.Memory(1), 0)
else:
    # Loading a kernel may wait for the device, so each is launched once now.
    _spin, _fill = map(cupy.RawModule(code=KERNELS).get_function, ["spin", "fill"])
    delay(cupy.cuda.Stream.null, 0)
    fill(cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0), 0, 0, cupy.cuda.Stream.null)
    cupy.cuda.Device().synchronize()
