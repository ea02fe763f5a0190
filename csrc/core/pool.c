/* Allocating and freeing arrays in host or pinned memory: the thread's cache first, then slabs or
 * the heap. */
#include "core/debug.h"
#include "core/steps.h"

static void *allocate_guarded(mp_pool *pool, size_t size, size_t alignment, bool zeroed) {
    mp_demand demand = {
        .size = mp_debug_padded(size, alignment), .alignment = alignment, .internal = true};
    enter(pool);
    block whole = take(pool, &demand, size);
    void *address = whole.address ? mp_debug_adopt(pool, &whole, size, alignment) : NULL;
    if (address) {
        count_allocation(pool, &(block){.size = size, .made = whole.made}, zeroed);
    } else {
        count_failure(pool);
    }
    leave(pool, size);
    return address ? memset(address, zeroed ? 0 : MP_FRESH_BYTE, size) : NULL;
}

static MP_NEVER_INLINE void *allocate_locked(mp_pool *pool, size_t size, size_t alignment,
                                             bool zeroed) {
    if (pool->debug) return allocate_guarded(pool, size, alignment, zeroed);
    mp_demand demand = {.size = size, .alignment = alignment, .zeroed = zeroed};
    enter(pool);
    block taken = take(pool, &demand, size);
    if (taken.address) {
        mp_range zeros = mp_overlap(taken.made.fresh, mp_range_at((uintptr_t)taken.address, size));
        count_allocation(pool, &taken, zeroed && mp_length(zeros) < size);
    } else {
        count_failure(pool);
    }
    leave(pool, size);
    return prepare(pool, &taken, zeroed);
}

static MP_NEVER_INLINE void *allocate_extent(mp_pool *pool, mp_thread_cache *cache, size_t size,
                                             bool zeroed) {
    mp_extent *extent = NULL;
    if (mp_shard_enter(&cache->shard, &pool->ledger) && mp_shard_can_spend(&cache->shard, size))
        extent = mp_thread_cache_take_block(cache, size, 0, false);
    if (extent) mp_shard_spend(&cache->shard, size, zeroed);
    mp_shard_leave(&cache->shard);
    return extent ? prepare_cached(pool, extent, zeroed)
                  : allocate_locked(pool, size, MP_ALIGNMENT, zeroed);
}

static MP_ALWAYS_INLINE void *allocate(mp_pool *pool, size_t size, bool zeroed) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (MP_LIKELY(size <= MP_SMALL_MAX && cache)) {
        unsigned units = mp_units_for(size);
        mp_shard *shard = &cache->shard;
        if (MP_LIKELY(mp_shard_enter(shard, &pool->ledger) && cache->counts[units] &&
                      mp_shard_can_spend(shard, size))) {
            mp_slot slot = mp_thread_cache_take_slot(cache, units);
            mp_shard_spend(shard, size, zeroed && size);
            *slot.tag = (uint16_t)(size + 1);
            mp_shard_leave(shard);
            mp_unpoison(slot.address, size);
            if (zeroed) memset(slot.address, 0, size);
            return slot.address;
        }
        mp_shard_leave(shard);
    } else if (cache) {
        return allocate_extent(pool, cache, size, zeroed);
    }
    return allocate_locked(pool, size, MP_ALIGNMENT, zeroed);
}

static MP_NEVER_INLINE void *allocate_and_report(mp_pool *pool, size_t size, bool zeroed) {
    void *address = allocate(pool, size, zeroed);
    report_allocation(pool, address, size);
    return address;
}

void *mp_alloc(mp_pool *pool, size_t size) {
    return MP_LIKELY(!mp_current_observer) ? allocate(pool, size, false)
                                           : allocate_and_report(pool, size, false);
}

void *mp_alloc_zeroed(mp_pool *pool, size_t size) {
    return MP_LIKELY(!mp_current_observer) ? allocate(pool, size, true)
                                           : allocate_and_report(pool, size, true);
}

void *mp_alloc_aligned(mp_pool *pool, size_t size, size_t alignment) {
    if (!alignment || alignment & (alignment - 1) || alignment > MP_MAX_ALIGNMENT) return NULL;
    if (alignment <= MP_ALIGNMENT) return mp_alloc(pool, size);
    void *address = allocate_locked(pool, size, alignment, false);
    report_allocation(pool, address, size);
    return address;
}

static mp_status free_guarded(mp_pool *pool, void *address) {
    size_t size = 0;
    enter(pool);
    mp_status status = mp_debug_size_of(pool, address, &size);
    if (status == MP_OK) {
        count_free(pool, size);
        mp_debug_quarantine(pool, address);
    }
    leave(pool, size);
    return status;
}

static MP_NEVER_INLINE mp_status free_locked(mp_pool *pool, void *address) {
    if (pool->debug) return free_guarded(pool, address);
    block dead;
    enter(pool);
    mp_status status = find(pool, address, &dead);
    if (status == MP_OK) {
        count_free(pool, dead.size); /* first, since giving may drop the lock */
        give(pool, &dead, NULL);
    }
    leave(pool, dead.size);
    return status;
}

static MP_NEVER_INLINE mp_status free_extent(mp_pool *pool, void *address, uintptr_t entry) {
    if (!pool->finds_without_lock || entry == MP_FREED_ENTRY) return free_locked(pool, address);
    mp_extent *extent = (mp_extent *)entry;
    if (!extent || extent->heap != &pool->heap || extent->is_native) return MP_FOREIGN;
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!cache || extent->address != address || extent->is_idle) return free_locked(pool, address);
    size_t size = extent->requested;
    mp_poison(address, size);
    bool kept =
        mp_shard_enter(&cache->shard, &pool->ledger) && mp_thread_cache_keep_block(cache, extent);
    if (kept) mp_shard_refund(&cache->shard, size);
    mp_shard_leave(&cache->shard);
    return kept ? MP_OK : free_locked(pool, address);
}

static MP_ALWAYS_INLINE mp_status deallocate(mp_pool *pool, void *address,
                                             const size_t *likely_size) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    mp_slab *slab = mp_slab_in(entry);
    if (!slab) return free_extent(pool, address, entry);
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!MP_LIKELY(cache && slab->owner == &pool->slabs)) return free_locked(pool, address);
    bool is_open = mp_shard_enter(&cache->shard, &pool->ledger);
    uint16_t *tag = mp_slab_live_tag(slab, address);
    if (MP_LIKELY(is_open && tag)) {
        size_t size = *tag - 1u;
        /* From the caller's size, the stores below need not wait for the chain of loads above. */
        unsigned units = mp_units_for(likely_size ? *likely_size : size);
        if (MP_LIKELY((!likely_size || *likely_size == size) &&
                      mp_thread_cache_keep_slot(cache, (mp_slot){address, tag}, units))) {
            mp_poison(address, size);
            mp_shard_refund(&cache->shard, size);
            mp_shard_leave(&cache->shard);
            return MP_OK;
        }
    }
    mp_shard_leave(&cache->shard);
    return free_locked(pool, address);
}

static MP_NEVER_INLINE mp_status report_and_deallocate(mp_pool *pool, void *address) {
    report_free(pool, address);
    return deallocate(pool, address, NULL);
}

mp_status mp_free(mp_pool *pool, void *address) {
    return MP_LIKELY(!mp_current_observer) ? deallocate(pool, address, NULL)
                                           : report_and_deallocate(pool, address);
}

mp_status mp_free_sized(mp_pool *pool, void *address, size_t likely_size) {
    return MP_LIKELY(!mp_current_observer) ? deallocate(pool, address, &likely_size)
                                           : report_and_deallocate(pool, address);
}

static const mp_extent *extent_under(mp_heap *heap, const void *address) {
    const mp_extent *extent = heap->policy->find(heap, address);
    uintptr_t at = (uintptr_t)address;
    if (extent && extent->range.start <= at) return extent;
    MP_FOR_EACH(mp_extent, loose, &heap->loose, in_segments)
        if (loose->range.start <= at && at < loose->range.end) return loose;
    return mp_space_extent_at(&heap->space, at);
}

bool mp_pool_owns(mp_pool *pool, const void *address) {
    mp_lock(pool);
    const mp_extent *extent = extent_under(&pool->heap, address);
    bool owned = extent && !(extent->state == MP_LIVE && extent->is_native);
    mp_unlock(pool);
    return owned;
}
