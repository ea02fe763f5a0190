/* The blocks of one pool, and the policy that places them. The pool's lock guards it all. */
#ifndef MP_HEAP_H
#define MP_HEAP_H

#include "core/policy.h"
#include "core/space.h"

struct mp_heap {
    const mp_policy *policy;
    void *state;        /* the policy's */
    size_t used;        /* the bytes of live extents, but for the next */
    size_t set_aside;   /* freed blocks that the policy keeps whole, with next to no memory */
    size_t peak_used;   /* which the policy may lower */
    size_t limit;       /* the pool's, on live bytes */
    bool needs_tending; /* at first, and whenever the policy sets it */
    mp_space space;
};

static inline size_t mp_heap_cached(const mp_heap *heap) {
    return heap->space.cached.bytes;
}
static inline size_t mp_heap_committed(const mp_heap *heap) {
    return heap->used + mp_heap_cached(heap);
}

/* Makes a block of an extent that has just become live. */
static inline mp_extent *mp_heap_adopt(mp_heap *heap, mp_extent *block, const mp_demand *demand) {
    block->heap = heap;
    block->address = (void *)block->range.start;
    block->requested = demand->size;
    block->is_native = demand->native;
    block->is_plain = block->is_sparse = block->is_coarse = false;
    block->spare = block->call_site = 0;
    heap->used += mp_length(block->range);
    heap->peak_used = mp_max(heap->peak_used, heap->used);
    return block;
}

/* Returns the cached extent that the block is now part of. */
static inline mp_extent *mp_heap_cache(mp_heap *heap, mp_extent *block) {
    heap->used -= mp_length(block->range);
    return mp_space_settle(&heap->space, block, MP_CACHED);
}

#endif
