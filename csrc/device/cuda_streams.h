/* Orders one CUDA stream after others, without stopping the host where that can be helped. */
#ifndef MP_CUDA_STREAMS_H
#define MP_CUDA_STREAMS_H

#include "core/backend.h"

/* Describes a handle that is current on this thread. `held` promises that the stream will
 * outlive its blocks. */
bool mp_cuda_describe_stream(const mp_backend *backend, void *handle, bool held, mp_stream *stream);
/* For a stream that is current or held. */
bool mp_cuda_is_capturing(const mp_backend *backend, const mp_stream *stream);
/* Makes later work on `waiter` wait for what `producer` has been given so far. */
bool mp_cuda_order(const mp_backend *backend, const mp_stream *waiter, const mp_stream *producer);

void mp_cuda_note_free(const mp_backend *backend, mp_pending **pending, const mp_stream *stream);
bool mp_cuda_await(const mp_backend *backend, mp_pending **pending, const mp_stream *stream);

#endif
