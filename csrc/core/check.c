/* Walks a whole pool, and names the first invariant that does not hold. */
#include "core/debug.h"
#include "core/thread_cache.h"

#define REQUIRE(condition, rule)       \
    do {                               \
        if (!(condition)) return rule; \
    } while (0)

typedef struct {
    size_t bytes[MP_LIVE + 1], extents[MP_LIVE + 1]; /* by state */
    size_t releasable, requested, native;
    size_t slabs, taken_bytes, released_bytes;
} tally;

static const char *check_slab(const mp_pool *pool, const mp_slab *slab, tally *seen) {
    size_t page_size = pool->heap.space.backend->page_size;
    size_t taken = 0;
    size_t gap = 0;
    size_t slot_end = 0;
    REQUIRE(slab->owner == &pool->slabs, "a slab belongs to the pool whose memory it is");
    for (size_t unit = 0; unit < MP_SLAB_UNITS; unit++) {
        if (slab->tags[unit]) {
            REQUIRE(unit >= slot_end, "slots do not overlap");
            slot_end = unit + mp_units_for(slab->tags[unit] - 1u);
            seen->requested += slab->tags[unit] - 1u;
        }
        bool is_free = slab->free_units[unit / 64] >> unit % 64 & 1;
        REQUIRE(is_free == (unit >= slot_end), "a unit is either free or in a live slot");
        REQUIRE(is_free || !(slab->released & mp_slab_pages_under(unit, 1, page_size)),
                "no live slot lies on a released page");
        gap = is_free ? gap + 1 : 0;
        REQUIRE(mp_min(gap, MP_MOST_UNITS) <= slab->longest_gap, "a slab's bin covers its gaps");
        taken += !is_free;
    }
    REQUIRE(taken == slab->taken, "a slab counts its taken units");
    seen->slabs++;
    seen->taken_bytes += taken * MP_UNIT;
    seen->released_bytes += (size_t)__builtin_popcount(slab->released) * page_size;
    return NULL;
}

static const char *check_block(const mp_extent *extent, tally *seen) {
    REQUIRE(!extent->is_idle, "no block is idle outside a thread's cache");
    REQUIRE((uintptr_t)extent->address >= extent->range.start &&
                mp_bytes_of(extent).end <= extent->range.end,
            "a block fits its extent");
    if (extent->is_native) {
        seen->native += mp_length(extent->range);
    } else {
        seen->requested += extent->requested;
    }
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
        REQUIRE(!mp_extent_is(extent->after, extent->state) ||
                    extent->after->owner != extent->owner,
                "like free neighbours are merged");
        REQUIRE(extent->state != MP_VACANT || page_bytes == size, "vacant extents are whole pages");
        seen->releasable += extent->state == MP_CACHED && page_bytes;
        return NULL;
    }
    const mp_slab *slab = mp_slab_of(extent->address);
    if (slab) {
        REQUIRE(slab->extent == extent && size == MP_SLAB_SIZE, "a slab fills its extent");
        return check_slab(pool, slab, seen);
    }
    REQUIRE(pool->heap.policy->find(extent->heap, extent->address) == extent,
            "a live block is found by its address");
    return check_block(extent, seen);
}

static const char *check_segment(const mp_pool *pool, const mp_extent *first, tally *seen) {
    for (const mp_extent *extent = first, *before = NULL; extent;
         before = extent, extent = extent->after) {
        REQUIRE(extent->before == before && (!before || before->range.end == extent->range.start),
                "extents follow one another without gap or overlap");
        const char *broken = check_extent(pool, extent, seen);
        if (broken) return broken;
    }
    return NULL;
}

static const char *check_index(const mp_size_index *index, mp_extent_state state,
                               const tally *seen) {
    size_t count = 0;
    for (unsigned bin = 0; bin < MP_BINS; bin++) {
        REQUIRE(!index->bins[bin].first == !(index->filled[bin / 64] >> bin % 64 & 1) &&
                    !index->filled[bin / 64] == !(index->filled_words >> bin / 64 & 1),
                "an index marks the bins that are filled");
        MP_FOR_EACH(mp_extent, extent, &index->bins[bin], in_bin) {
            REQUIRE(extent->state == state && mp_bin_of(mp_length(extent->range)) == bin,
                    "a free extent is in the bin for its state and size");
            count++;
        }
    }
    REQUIRE(count == seen->extents[state] && count == index->count &&
                index->bytes == seen->bytes[state],
            "an index holds every free extent of its state");
    return NULL;
}

static const char *check_slab_lists(const mp_slabs *slabs, const tally *seen) {
    size_t count = 0;
    for (unsigned bin = 0; bin <= MP_MOST_UNITS; bin++) {
        REQUIRE(!bin || !slabs->bins[bin].first == !(slabs->filled_bins >> (bin - 1) & 1),
                "the slabs mark the bins that are filled");
        MP_FOR_EACH(mp_slab, slab, &slabs->bins[bin], in_bin) {
            REQUIRE(slab->longest_gap == bin, "a slab is in the bin for its longest gap");
            count++;
        }
    }
    REQUIRE(count == seen->slabs && count == slabs->count, "every slab is listed once");
    REQUIRE(slabs->taken_bytes == seen->taken_bytes &&
                slabs->released_bytes == seen->released_bytes,
            "the slabs' totals are the sums of their parts");
    return NULL;
}

static const char *check(mp_pool *pool) {
    const mp_heap *heap = &pool->heap;
    const mp_space *space = &heap->space;
    const char *broken = NULL;
    tally seen = {0};
    size_t loose_bytes = 0;
    MP_FOR_EACH(mp_extent, first, &space->segments, in_segments)
        if (!broken) broken = check_segment(pool, first, &seen);
    MP_FOR_EACH(mp_extent, loose, &heap->loose, in_segments) {
        loose_bytes += mp_length(loose->range);
        if (!broken) broken = check_block(loose, &seen);
    }
    if (!broken) broken = check_index(&space->cached, MP_CACHED, &seen);
    if (!broken) broken = check_index(&space->vacant, MP_VACANT, &seen);
    if (!broken) broken = check_slab_lists(&pool->slabs, &seen);
    if (broken) return broken;

    MP_FOR_EACH(mp_extent, extent, &space->by_age, by_age)
        seen.releasable--;
    REQUIRE(seen.releasable == 0, "every cached extent with a whole page has an age");
    REQUIRE(heap->used == seen.bytes[MP_LIVE] && heap->loose_bytes == loose_bytes &&
                pool->native_bytes == seen.native,
            "the heap counts its live blocks");
    REQUIRE(space->reserved == mp_heap_committed(heap) + heap->hollow + space->vacant.bytes,
            "reserved addresses are live, cached, hollow or vacant");
    mp_ledgers_pause(mp_own_shard());
    mp_stats stats = mp_ledger_read(&pool->ledger, mp_own_shard());
    mp_ledgers_resume(mp_own_shard());
    REQUIRE(stats.current_usage + pool->uncounted_bytes == seen.requested,
            "current usage is the sum of the live blocks");
    REQUIRE(stats.current_usage <= stats.peak_usage, "the peak is at least the current usage");
    return NULL;
}

const char *mp_pool_check(mp_pool *pool) {
    mp_lock(pool);
    mp_thread_caches_flush(pool);
    if (pool->debug) mp_debug_verify(pool);
    const char *broken = check(pool);
    mp_unlock(pool);
    return broken;
}
