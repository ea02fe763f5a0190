/* CUDA streams, as owners of memory. As in CuPy's pool, a stream's id is its handle, except that
 * the legacy stream has one id, and the per-thread stream another in each thread. */
#ifndef MP_CUDA_STREAMS_H
#define MP_CUDA_STREAMS_H

#include "device/cuda_graphs.h"

/* For a handle that is good now: its id, with MP_GRAPH_BIT while it is captured. 0 on failure.
 * The graph then counts as using the blocks of `lender`, or given 0 of the stream itself. */
mp_stream mp_cuda_stream_id(const mp_backend *backend, void *handle, mp_stream lender);

/* Makes later work on `waiter` wait for what `producer` has been given so far. `is_held` says that
 * the producer's handle is still good. If it may not be, or either is captured, the host waits. */
bool mp_cuda_order(const mp_backend *backend, void *waiter, mp_stream producer, bool is_held);

#endif
