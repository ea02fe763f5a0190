/* Which streams' blocks may be used by graphs that can still be launched.
 * A graph replays the addresses that it captured, so its blocks are kept from the stream's later
 * arrays while there is room, and are never given back. */
#ifndef MP_CUDA_GRAPHS_H
#define MP_CUDA_GRAPHS_H

#include "device/cuda.h"

/* With a stream's id, the first makes the owner of what was allocated on it during a capture, which
 * later captures on it share. Both make that of its older blocks that were freed during a capture:
 * the graph may read those, so not even a capture takes them. */
#define MP_GRAPH_BIT ((uint64_t)1 << 62)
#define MP_INPUT_BIT ((uint64_t)1 << 61)

static inline mp_stream mp_stream_of(uint64_t owner) {
    return owner & ~(MP_GRAPH_BIT | MP_INPUT_BIT);
}

/* Counts the graph that `handle` is capturing as one of the stream's. Call it in context. */
bool mp_cuda_watch_capture(const mp_cuda_driver *driver, mp_cuda_stream handle, mp_stream stream);
/* Whether any graph of the owner's stream, or anything made from one, still exists. */
bool mp_cuda_has_live_graph(uint64_t owner);

#endif
