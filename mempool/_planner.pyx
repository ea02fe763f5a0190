"""The binding of the C planner. `mempool._planning` checks arguments and words the errors."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint64_t

import numpy as np


cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"


cdef extern from "plan/plan.h" nogil:
    const int64_t MP_PLAN_MAX_BUFFERS, MP_PLAN_MAX_USES, MP_PLAN_MAX_THREADS, MP_PLAN_NONE

    ctypedef struct mp_plan_buffer:
        pass

    ctypedef struct mp_plan_use:
        pass

    ctypedef struct mp_plan_request:
        const mp_plan_buffer *buffers
        int64_t buffer_count
        const mp_plan_use *uses
        int64_t use_count
        int64_t capacity
        double time_limit
        int threads
        uint64_t seed
        c_bool (*poll)(void *, int64_t, int64_t) noexcept nogil
        void *context

    ctypedef struct mp_plan_result:
        int64_t *offsets
        int64_t *blobs
        int64_t *blob_sizes
        int64_t blob_count, size, lower_bound, proved_bound
        int64_t culprits[2]

    ctypedef enum mp_plan_status:
        MP_PLAN_OK
        MP_PLAN_NO_MEMORY
        MP_PLAN_INTERRUPTED
        MP_PLAN_OVERFLOW
        MP_PLAN_CLASH
        MP_PLAN_MALFORMED

    mp_plan_status mp_plan_offsets(const mp_plan_request *, mp_plan_result *)
    mp_plan_status mp_plan_blobs(const mp_plan_request *, mp_plan_result *)


cdef extern from "plan/order.h" nogil:
    const int MP_ORDER_FOLLOWS, MP_ORDER_READS, MP_ORDER_WRITES, MP_ORDER_OVERWRITES

    ctypedef struct mp_order_edge:
        pass

    ctypedef struct mp_order_request:
        int node_count, buffer_count, edge_count
        const int64_t *sizes
        const mp_order_edge *edges

    mp_plan_status mp_plan_order(
        const mp_order_request *, const mp_plan_request *, int *, c_bool *
    )


FOLLOWS, READS = MP_ORDER_FOLLOWS, MP_ORDER_READS
WRITES, OVERWRITES = MP_ORDER_WRITES, MP_ORDER_OVERWRITES
MAX_BUFFERS = MP_PLAN_MAX_BUFFERS
MAX_USES = MP_PLAN_MAX_USES
MAX_THREADS = MP_PLAN_MAX_THREADS
NONE = MP_PLAN_NONE


class SizesOverflow(Exception):
    """Its argument is the index of the buffer that takes the total past 64 bits."""


class FixedOffsetsClash(Exception):
    """Its arguments are the indices of the two buffers."""


cdef class _Watcher:
    """Carries a signal handler's or the progress callback's exception across the C code."""

    cdef object progress
    cdef object error


cdef c_bool _poll(void *context, int64_t size, int64_t lower_bound) noexcept with gil:
    cdef _Watcher watcher = <_Watcher>context
    try:
        PyErr_CheckSignals()
        if watcher.progress is not None and size != MP_PLAN_NONE:
            watcher.progress(size, lower_bound)
    except BaseException as error:
        watcher.error = error
        return True
    return False


def solve(
    const int64_t[:, ::1] buffers,
    const int64_t[:, ::1] uses,
    bint as_blobs,
    int64_t capacity,
    double time_limit,
    int threads,
    uint64_t seed,
    progress,
):
    """Plan rows laid out as `mp_plan_buffer` and `mp_plan_use`."""
    if (
        buffers.shape[1] * sizeof(int64_t) != sizeof(mp_plan_buffer)
        or uses.shape[1] * sizeof(int64_t) != sizeof(mp_plan_use)
    ):
        raise ValueError("the rows do not match the planner's records")
    cdef Py_ssize_t count = buffers.shape[0]
    cdef _Watcher watcher = _Watcher()
    watcher.progress = progress

    cdef mp_plan_request request
    request.buffers = <const mp_plan_buffer *>&buffers[0, 0] if count else NULL
    request.buffer_count = count
    request.uses = <const mp_plan_use *>&uses[0, 0] if uses.shape[0] else NULL
    request.use_count = uses.shape[0]
    request.capacity = capacity
    request.time_limit = time_limit
    request.threads = threads
    request.seed = seed
    request.poll = _poll
    request.context = <void *>watcher

    # One spare column, so that the rows have addresses even when there are no buffers.
    output = np.zeros((3 if as_blobs else 1, count + 1), np.int64)
    cdef int64_t[:, ::1] rows = output
    cdef mp_plan_result result
    result.offsets = &rows[0, 0]
    result.blobs = &rows[1, 0] if as_blobs else NULL
    result.blob_sizes = &rows[2, 0] if as_blobs else NULL

    cdef mp_plan_status status
    with nogil:
        if as_blobs:
            status = mp_plan_blobs(&request, &result)
        else:
            status = mp_plan_offsets(&request, &result)

    if status == MP_PLAN_INTERRUPTED:
        raise watcher.error
    if status == MP_PLAN_NO_MEMORY:
        raise MemoryError(f"not enough memory to plan {count:,} buffers")
    if status == MP_PLAN_OVERFLOW:
        raise SizesOverflow(result.culprits[0])
    if status == MP_PLAN_CLASH:
        raise FixedOffsetsClash(result.culprits[0], result.culprits[1])
    if status == MP_PLAN_MALFORMED:
        raise ValueError("the request breaks the planner's rules")
    if status != MP_PLAN_OK:
        raise RuntimeError(
            f"a bug in mempool: the plan failed validation at buffer {result.culprits[0]}"
        )
    return (
        output[0, :count],
        output[1, :count] if as_blobs else None,
        output[2, : result.blob_count] if as_blobs else None,
        result.size,
        result.lower_bound,
        result.proved_bound,
    )


def order(
    int node_count,
    const int64_t[::1] sizes,
    const int64_t[:, ::1] edges,
    double time_limit,
    uint64_t seed,
    progress,
):
    """Order a graph whose rows are laid out as `mp_order_edge`, and obey its rules."""
    cdef _Watcher watcher = _Watcher()
    watcher.progress = progress
    cdef mp_plan_request limits
    limits.time_limit = time_limit
    limits.seed = seed
    limits.poll = _poll
    limits.context = <void *>watcher
    cdef mp_order_request request
    request.node_count = node_count
    request.buffer_count = sizes.shape[0]
    request.edge_count = edges.shape[0]
    request.sizes = &sizes[0] if sizes.shape[0] else NULL
    request.edges = <const mp_order_edge *>&edges[0, 0] if edges.shape[0] else NULL
    output = np.zeros(node_count + 1, np.intc)
    cdef int[::1] nodes = output
    cdef c_bool proved
    cdef mp_plan_status status
    with nogil:
        status = mp_plan_order(&request, &limits, &nodes[0], &proved)
    if status == MP_PLAN_INTERRUPTED:
        raise watcher.error
    if status == MP_PLAN_NO_MEMORY:
        raise MemoryError(f"not enough memory to order {node_count:,} nodes")
    return output[:node_count].tolist(), proved
