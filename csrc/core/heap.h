/* The blocks of one pool, and the policy that places them. The pool's lock guards it all. */
#ifndef MP_HEAP_H
#define MP_HEAP_H

#include <stdatomic.h>
#include <string.h>

#include "core/policy.h"
#include "core/space.h"

struct mp_heap {
    const mp_policy *policy;
    void *state;         /* the policy's */
    size_t used;         /* the bytes of live extents in the space */
    atomic_size_t limit; /* the pool's; it may be read without the lock */
    size_t hollow;       /* the bytes of cached extents that a device has no memory under */
    bool may_map;        /* a device's memory, rather than take plain blocks of it */
    /* Needs no lock. Pushing releases an item, and taking the whole list acquires it. */
    _Atomic(struct mp_late_free *) late_frees;
    atomic_size_t last_used, last_committed; /* of a driver's pool, for those who cannot wait */
    mp_list loose;
    size_t loose_bytes;
    mp_traffic traffic; /* but for what threads' caches have served */
    mp_space space;
};

static inline size_t mp_heap_cached(const mp_heap *heap) {
    return heap->space.cached.bytes - heap->hollow;
}

static inline size_t mp_heap_committed(const mp_heap *heap) {
    return heap->used + mp_heap_cached(heap);
}

static inline void mp_start_block(mp_heap *heap, mp_extent *block, const mp_demand *demand) {
    block->heap = heap;
    block->address = (void *)block->range.start;
    block->requested = demand->size;
    block->is_native = demand->native;
    block->is_loose = false;
    block->is_plain = false;
    block->is_sparse = false;
    block->is_idle = false;
    memset(block->notes, 0, sizeof block->notes);
}

/* Makes a block of an extent that has just become live. */
static inline mp_extent *mp_heap_adopt(mp_heap *heap, mp_extent *block, const mp_demand *demand) {
    mp_start_block(heap, block, demand);
    heap->used += mp_length(block->range);
    return block;
}

/* Returns the cached extent that the block is now part of. */
static inline mp_extent *mp_heap_cache(mp_heap *heap, mp_extent *block) {
    heap->used -= mp_length(block->range);
    return mp_space_settle(&heap->space, block, MP_CACHED);
}

/* Adds the live extent after a block to it. */
static inline void mp_heap_extend(mp_heap *heap, mp_extent *block) {
    heap->used += mp_length(block->after->range);
    mp_space_join(&heap->space, block);
}

/* For a block whose memory has been moved to `range`. */
static inline void mp_heap_relocate(mp_heap *heap, mp_extent *block, mp_range range) {
    size_t *total = block->is_loose ? &heap->loose_bytes : &heap->used;
    *total += mp_length(range) - mp_length(block->range);
    if (block->is_loose) {
        block->range = range;
    } else {
        mp_space_relocate(&heap->space, block, range);
    }
}

/* Keeps the books on a block that the system's allocator made. NULL if there is no memory. */
static inline mp_extent *mp_heap_adopt_loose(mp_heap *heap, mp_range range,
                                             const mp_demand *demand) {
    mp_extent *block = mp_record_new(&heap->space.records, sizeof *block);
    if (!block) return NULL;
    *block = (mp_extent){.range = range, .state = MP_LIVE};
    mp_start_block(heap, block, demand);
    block->is_loose = true;
    mp_list_prepend(&heap->loose, &block->in_segments);
    heap->loose_bytes += mp_length(range);
    return block;
}

static inline void mp_heap_forget_loose(mp_heap *heap, mp_extent *block) {
    heap->loose_bytes -= mp_length(block->range);
    mp_list_remove(&heap->loose, &block->in_segments);
    mp_record_free(&heap->space.records, block);
}

#endif
