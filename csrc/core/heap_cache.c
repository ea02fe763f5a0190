/* What becomes of freed blocks: which are cached, and when the cache is given back. */
#include "core/heap.h"

enum { MOST_HOLLOW_BLOCKS = 64 };

static size_t release_within(mp_heap *heap, mp_extent *cached, mp_range range) {
    mp_range pages = mp_overlap(mp_outer(range, heap->space.backend->page_size),
                                mp_space_pages_in(&heap->space, cached));
    return mp_length(pages) && mp_space_release(&heap->space, cached, pages) ? mp_length(pages) : 0;
}

size_t mp_heap_release_hollow_run(mp_heap *heap) {
    heap->hollow.count = 0;
    return release_within(heap, heap->hollow.cached, heap->hollow.range);
}

size_t mp_heap_release(mp_heap *heap, size_t bytes) {
    size_t released = bytes ? mp_heap_release_hollow(heap) : 0;
    if (heap->space.solid) {
        for (size_t size; released < bytes && (size = mp_space_release_solid_segment(&heap->space));)
            released += size;
        return released;
    }
    for (mp_extent *oldest; released < bytes && (oldest = TAILQ_FIRST(&heap->space.by_age));) {
        mp_range pages = mp_space_pages_in(&heap->space, oldest);
        /* From the top, since blocks are taken from the bottom, and without splitting a huge
         * page. */
        uintptr_t cut = mp_round_down(mp_excess(pages.end, bytes - released), MP_GRANULE);
        pages.start = mp_max(pages.start, cut);
        if (!mp_space_release(&heap->space, oldest, pages)) break;
        released += mp_length(pages);
    }
    heap->least_cached = mp_excess(heap->least_cached, released);
    return released;
}

/* The cache leaves room for the rest of the program: it shrinks as memory fills up. */
static inline size_t cache_ceiling(const mp_heap *heap) {
    size_t memory = heap->space.backend->memory_size;
    return mp_max(mp_min(memory / 4, mp_excess(memory / 4 * 3, heap->used) / 2), memory / 64);
}

/* Other allocators cannot ask us for addresses, so under a limit we hold few idle ones. */
static void shed_idle_addresses(mp_heap *heap) {
    size_t idle = mp_heap_cached(heap) + heap->space.vacant.bytes;
    size_t allowed = heap->idle_addresses_kept + heap->address_limit / 16;
    if (idle > allowed) {
        mp_heap_release(heap, SIZE_MAX);
        mp_space_unreserve(&heap->space, true);
        idle = mp_heap_cached(heap) + heap->space.vacant.bytes;
        heap->idle_addresses_kept = idle;
    }
    heap->idle_addresses_kept = mp_min(heap->idle_addresses_kept, idle);
}

void mp_heap_follow_address_limit(mp_heap *heap) {
    heap->address_limit = heap->space.backend->address_limit(heap->space.backend);
    if (!mp_heap_is_short_of_addresses(heap)) return;
    mp_heap_unpark(heap);
    shed_idle_addresses(heap);
}

/* A block that must start on vacant pages leaves the rest of its neighbour's last page unused. */
static bool are_neighbours(mp_range a, mp_range b, size_t page_size) {
    return a.start - b.end < page_size || b.start - a.end < page_size;
}

/* Puts a block in the cache. If it was barely touched, it leaves again: at once, or with the run
 * of hollow blocks that it joins. */
static inline void settle(mp_heap *heap, mp_extent *extent) {
    mp_range range = extent->range, run = heap->hollow.range;
    mp_verdict verdict = extent->unproven ? mp_paging_judge(&heap->paging, extent) : MP_WORTH_CACHING;
    bool joins_run = verdict == MP_HOLLOW && are_neighbours(range, run, heap->space.backend->page_size);
    if (!joins_run || heap->hollow.count == MOST_HOLLOW_BLOCKS) mp_heap_release_hollow(heap);
    heap->used -= mp_length(range);
    mp_extent *cached = mp_space_settle(&heap->space, extent, MP_CACHED);
    if (joins_run) {
        if (heap->hollow.count++) range = (mp_range){mp_min(range.start, run.start), mp_max(range.end, run.end)};
        heap->hollow.cached = cached;
    } else if (verdict != MP_WORTH_CACHING) {
        release_within(heap, cached, range);
    }
    if (verdict == MP_HOLLOW) heap->hollow.range = range;
}

static inline void retire(mp_heap *heap, mp_extent *extent) {
    settle(heap, extent);
    if (!heap->space.backend->demand_paged) return;
    /* A hollow run is about to go, and must not push out cache that holds more memory. */
    size_t hollow = heap->hollow.count ? mp_length(heap->hollow.range) : 0;
    size_t surplus = mp_excess(mp_heap_cached(heap), cache_ceiling(heap) + hollow);
    if (surplus) mp_heap_release(heap, surplus);
    if (mp_heap_is_short_of_addresses(heap)) shed_idle_addresses(heap);
}

void mp_heap_give(mp_heap *heap, mp_extent *block) {
    if (block->zeroed && mp_sparse_zeros_park(&heap->sparse_zeros, block)) return;
    mp_block_table_remove(&heap->blocks, block);
    retire(heap, block);
}

void mp_heap_unpark(mp_heap *heap) {
    mp_sparse_zeros_end_treatments(&heap->sparse_zeros);
    for (mp_extent *block; (block = mp_sparse_zeros_evict(&heap->sparse_zeros));) mp_heap_give(heap, block);
}

void mp_heap_shrink(mp_heap *heap, mp_extent *block, size_t size) {
    mp_extent *tail = mp_space_split(&heap->space, block, block->range.start + size);
    tail->unproven = block->unproven;
    tail->zeroed = false;
    retire(heap, tail);
}
