/* Walks a whole pool, and names the first invariant that does not hold. */
#include "core/debug.h"
#include "core/thread_cache.h"

#define REQUIRE(condition, rule) \
    do {                         \
        if (!(condition)) return rule; \
    } while (0)

typedef struct {
    size_t bytes[MP_LIVE + 1], extents[MP_LIVE + 1]; /* by state */
    size_t releasable, requested;
    size_t slabs, taken_bytes, released_bytes;
} tally;

static const char *check_slab(const mp_pool *pool, const mp_slab *slab, tally *seen) {
    size_t page_size = pool->heap.space.backend->page_size, taken = 0;
    REQUIRE(slab->owner == &pool->slabs, "a slab belongs to the pool whose memory it is");
    for (size_t slot = 0; slot < slab->slot_count; slot++) {
        bool is_free = slab->free_slots[slot / 64] >> slot % 64 & 1;
        REQUIRE(is_free == !slab->tags[slot], "a slot is either free or live");
        if (is_free) continue;
        REQUIRE(slab->tags[slot] - 1u <= slab->slot_size, "a small block fits its slot");
        REQUIRE(!(slab->released & mp_slab_pages_under(slab, slot, page_size)),
                "no live slot lies on a released page");
        seen->requested += slab->tags[slot] - 1u;
        taken++;
    }
    REQUIRE(taken == slab->taken, "a slab counts its taken slots");
    seen->slabs++;
    seen->taken_bytes += taken * slab->slot_size;
    seen->released_bytes += (size_t)__builtin_popcount(slab->released) * page_size;
    return NULL;
}

static const char *check_extent(const mp_pool *pool, const mp_extent *extent, tally *seen) {
    size_t size = mp_length(extent->range);
    size_t page_bytes = mp_length(mp_space_pages_in(&pool->heap.space, extent));
    REQUIRE(size && (size | extent->range.start) % MP_ALIGNMENT == 0, "extents are aligned");
    REQUIRE(extent->state <= MP_LIVE, "an extent has a known state");
    seen->bytes[extent->state] += size;
    seen->extents[extent->state]++;
    if (extent->state != MP_LIVE) {
        REQUIRE(!mp_extent_is(extent->after, extent->state) || extent->after->stream != extent->stream,
                "like free neighbours are merged");
        REQUIRE(extent->state != MP_VACANT || page_bytes == size, "vacant extents are whole pages");
        seen->releasable += extent->state == MP_CACHED && page_bytes;
        return NULL;
    }
    REQUIRE(mp_block_table_find(&pool->heap.blocks, extent->range.start) == extent,
            "a live block is found by its address");
    REQUIRE(extent->requested <= size, "a block fits its extent");
    seen->requested += extent->requested;
    const mp_slab *slab = mp_slab_of((void *)extent->range.start);
    if (!slab) return NULL;
    REQUIRE(slab->extent == extent && size == MP_SLAB_SIZE, "a slab fills its extent");
    return check_slab(pool, slab, seen);
}

static const char *check_segment(const mp_pool *pool, const mp_segment *segment, tally *seen) {
    uintptr_t reached = segment->range.start;
    const mp_extent *before = NULL;
    for (const mp_extent *extent = segment->first; extent; extent = extent->after) {
        REQUIRE(extent->range.start == reached && extent->before == before,
                "extents follow one another without gap or overlap");
        const char *broken = check_extent(pool, extent, seen);
        if (broken) return broken;
        reached = extent->range.end;
        before = extent;
    }
    REQUIRE(reached == segment->range.end, "extents cover their segment");
    return NULL;
}

static const char *check_index(const mp_size_index *index, mp_extent_state state,
                               const tally *seen) {
    size_t count = 0;
    for (unsigned bin = 0; bin < MP_BINS; bin++) {
        const mp_extent *extent;
        REQUIRE(LIST_EMPTY(&index->bins[bin]) == !(index->filled[bin / 64] >> bin % 64 & 1) &&
                    !index->filled[bin / 64] == !(index->filled_words >> bin / 64 & 1),
                "an index marks the bins that are filled");
        LIST_FOREACH(extent, &index->bins[bin], in_bin) {
            REQUIRE(extent->state == state && mp_bin_of(mp_length(extent->range)) == bin,
                    "a free extent is in the bin for its state and size");
            count++;
        }
    }
    REQUIRE(count == seen->extents[state] && index->bytes == seen->bytes[state],
            "an index holds every free extent of its state");
    return NULL;
}

static const char *check_slab_lists(const mp_slabs *slabs, const tally *seen) {
    const mp_slab *slab;
    size_t count = 0;
    for (unsigned list = 0; list < MP_SLAB_LISTS; list++) {
        LIST_FOREACH(slab, &slabs->with_room[list], in_class) {
            REQUIRE(slab->list == list && slab->taken < slab->slot_count,
                    "a list has only its own slabs with room");
            count++;
        }
    }
    LIST_FOREACH(slab, &slabs->full, in_class) {
        REQUIRE(slab->taken == slab->slot_count, "full slabs have no room");
        count++;
    }
    REQUIRE(count == seen->slabs && count == slabs->count, "every slab is listed once");
    REQUIRE(slabs->taken_bytes == seen->taken_bytes && slabs->released_bytes == seen->released_bytes,
            "the slabs' totals are the sums of their parts");
    return NULL;
}

static const char *check(mp_pool *pool) {
    const mp_heap *heap = &pool->heap;
    const mp_space *space = &heap->space;
    const char *broken;
    tally seen = {0};
    for (const mp_segment *segment = space->segments; segment; segment = segment->next)
        if ((broken = check_segment(pool, segment, &seen))) return broken;
    if ((broken = check_index(&space->cached, MP_CACHED, &seen)) ||
        (broken = check_index(&space->vacant, MP_VACANT, &seen)) ||
        (broken = check_slab_lists(&pool->slabs, &seen)))
        return broken;

    const mp_extent *extent;
    TAILQ_FOREACH(extent, &space->by_age, by_age) seen.releasable--;
    REQUIRE(seen.releasable == 0, "every cached extent with a whole page has an age");
    REQUIRE(heap->blocks.count == seen.extents[MP_LIVE] && heap->used == seen.bytes[MP_LIVE],
            "the heap counts its live blocks");
    REQUIRE(space->reserved == mp_heap_committed(heap) + space->vacant.bytes,
            "reserved addresses are live, cached or vacant");
    mp_stats stats = mp_ledger_read(&pool->ledger, mp_own_tab());
    REQUIRE(stats.current_usage == seen.requested, "current usage is the sum of the live blocks");
    REQUIRE(stats.current_usage <= stats.peak_usage, "the peak is at least the current usage");
    return NULL;
}

const char *mp_pool_check(mp_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    mp_pool_collect_freed(pool);
    if (pool->debug) mp_debug_verify(pool);
    const char *broken = check(pool);
    pthread_mutex_unlock(&pool->lock);
    return broken;
}
