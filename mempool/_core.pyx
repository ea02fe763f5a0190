"""The private extension over the C pool. Importing it does not import NumPy."""

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBuffer_FillInfo, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport intptr_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memmove, memset

import gc
import operator
import os
import sys

from mempool._errors import CudaUnavailableError, out_of_memory
from mempool._layout import array_layout, refuse_objects
from mempool._sizes import format_size, parse_size

include "_bindings/csrc.pxi"
include "_bindings/device.pxi"
include "_bindings/pool.pxi"
include "_bindings/buffer.pxi"
include "_bindings/numpy.pxi"
include "_bindings/streams.pxi"
include "_bindings/cupy.pxi"
include "_bindings/tensor_table.pxi"
include "_bindings/replay.pxi"
include "_bindings/debug.pxi"
include "_bindings/trace.pxi"

mp_initialize()
# Buffers can be used without NumPy, whose switch is read when it is first needed.
if os.environ.get("NUMPY_MADVISE_HUGEPAGE", "").strip() == "0":
    mp_host_set_huge_pages(MP_HUGE_NEVER)
