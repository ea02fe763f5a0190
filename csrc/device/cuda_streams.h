/* CUDA streams and graphs, as owners of memory. */
#ifndef MP_CUDA_STREAMS_H
#define MP_CUDA_STREAMS_H

#include "device/cuda.h"

/* Whose a freed block is: a stream's id, or one of these. Nobody's must wait for all the work that
 * had been queued when it was freed. */
enum { MP_ANYONE = 1, MP_NOBODY, MP_NOBODY_UNTIL_FENCE, MP_FIRST_STREAM_ID };

/* While a stream is captured it has another id: this bit, a number for the graph, and one for the
 * stream within it. Stream 0 has the blocks that not even the capture may take again. */
#define MP_GRAPH_BIT ((uint64_t)1 << 62)
enum { MP_BRANCH_BITS = 24 };

static inline uint64_t mp_graph_of(uint64_t id) { /* 0 if there is none */
    return id & MP_GRAPH_BIT ? id >> MP_BRANCH_BITS << MP_BRANCH_BITS : 0;
}

/* A queue of work. */
struct mp_stream {
    uint64_t id; /* never reused, unlike the handle */
    void *handle;
    enum {
        MP_STREAM_DEFAULT,  /* always there, though the handle may name one for each thread */
        MP_STREAM_HELD,     /* the handle is good for as long as this description is kept */
        MP_STREAM_BORROWED, /* someone else's: the handle is good only while it is current */
        MP_STREAM_CAPTURED, /* the handle is not to be used */
    } kind;
};

/* For a handle that is good now. `capturing` is what mp_cuda_stream_is_capturing has just said. */
bool mp_cuda_stream_is_capturing(const mp_backend *backend, void *handle);
bool mp_cuda_describe_stream(const mp_backend *backend, void *handle, bool capturing, bool held,
                             mp_stream *stream);

/* Whether the graph, or anything made from it, still exists. */
bool mp_cuda_graph_is_alive(uint64_t graph);

/* Makes later work on `waiter` wait for what `producer` has been given so far. Where a handle is
 * borrowed, all streams wait instead, or the host. False if it would spoil a capture. */
bool mp_cuda_order(const mp_backend *backend, const mp_stream *waiter, const mp_stream *producer);

#endif
