/* Allocating and freeing arrays in host or pinned memory: the thread's cache first, then slabs or
 * the heap. */
#include "core/debug.h"
#include "core/steps.h"

/* Free pages in slabs may reach this, and a 32nd of the bytes in use, before any make way. */
#define SLAB_MARGIN (2 * MP_MIB)

enum { LOCK_SPINS = 100 };

_Atomic(const mp_observer *) mp_current_observer;

void mp_observe(const mp_observer *observer) {
    mp_current_observer = observer;
}

/* The lock is mostly held for less time than it takes to fall asleep. */
void mp_wait_for_lock(mp_pool *pool) {
    for (int spin = 0; spin < LOCK_SPINS; spin++) {
        for (volatile int delay = 0; delay < 50; delay++) {
        }
        if (mp_try_lock(pool)) return;
    }
    pthread_mutex_lock(&pool->lock);
    mp_this_thread.locks_held++;
}

void mp_shed_slabs(mp_pool *pool, size_t bytes) {
    mp_slabs *slabs = &pool->slabs;
    size_t kept =
        mp_max(mp_excess(mp_slabs_cached(slabs), bytes), SLAB_MARGIN + pool->heap.used / 32);
    while (mp_slabs_cached(slabs) > kept && mp_slabs_shed_oldest(slabs, &pool->heap, UINT32_MAX)) {
    }
}

static MP_NEVER_INLINE void *allocate_locked(mp_pool *pool, size_t size, size_t alignment,
                                             bool zeroed) {
    if (pool->debug) return mp_debug_alloc(pool, size, alignment, zeroed);
    mp_demand demand = {.size = size, .alignment = alignment, .zeroed = zeroed};
    enter(pool);
    block taken = take(pool, &demand, size);
    mp_range zeros = mp_overlap(taken.made.fresh, mp_range_at((uintptr_t)taken.address, size));
    if (taken.address)
        count_allocation(pool, &taken, zeroed && mp_length(zeros) < size);
    else
        count_failure(pool);
    leave(pool);
    return prepare(pool, &taken, &demand);
}

static MP_NEVER_INLINE void *allocate_medium(mp_pool *pool, mp_thread_cache *cache, size_t size,
                                             bool zeroed) {
    mp_extent *extent = NULL;
    if (mp_shard_enter(&cache->shard, &pool->ledger) && mp_shard_can_spend(&cache->shard, size) &&
        (extent = mp_thread_cache_take_block(cache, size, false)))
        mp_shard_spend(&cache->shard, size, zeroed);
    mp_shard_leave(&cache->shard);
    if (!extent) return allocate_locked(pool, size, MP_ALIGNMENT, zeroed);
    mp_unpoison(extent->address, size);
    return zeroed ? memset(extent->address, 0, size) : extent->address;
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
    } else if (size <= MP_MEDIUM_MAX && cache) {
        return allocate_medium(pool, cache, size, zeroed);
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

static MP_NEVER_INLINE mp_status free_locked(mp_pool *pool, void *address) {
    if (pool->debug) return mp_debug_free(pool, address);
    block dead;
    enter(pool);
    mp_status status = find(pool, address, &dead);
    if (status == MP_OK) {
        give(pool, &dead, NULL);
        count_free(pool, dead.size);
    }
    leave(pool);
    return status;
}

static MP_NEVER_INLINE mp_status free_extent(mp_pool *pool, void *address, mp_extent *extent) {
    if (!pool->finds_without_lock) return free_locked(pool, address);
    if (!extent || extent->heap != &pool->heap || extent->is_native) return MP_FOREIGN;
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!cache || extent->address != address) return free_locked(pool, address);
    size_t size = extent->requested;
    bool kept = mp_shard_enter(&cache->shard, &pool->ledger) && mp_is_cacheable(extent) &&
                mp_thread_cache_keep_block(cache, extent);
    if (kept) {
        mp_poison(address, size);
        mp_shard_refund(&cache->shard, size);
    }
    mp_shard_leave(&cache->shard);
    return kept ? MP_OK : free_locked(pool, address);
}

static MP_ALWAYS_INLINE mp_status deallocate(mp_pool *pool, void *address,
                                             const size_t *likely_size) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    mp_slab *slab = mp_slab_in(entry);
    if (!slab) return free_extent(pool, address, (mp_extent *)entry);
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!MP_LIKELY(cache && slab->owner == &pool->slabs)) return free_locked(pool, address);
    uint16_t *tag;
    if (MP_LIKELY(mp_shard_enter(&cache->shard, &pool->ledger) &&
                  (tag = mp_slab_live_tag(slab, address)))) {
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

bool mp_pool_owns(mp_pool *pool, const void *address) {
    mp_lock(pool);
    const mp_extent *extent = pool->heap.policy->find(&pool->heap, address);
    if (!extent || (uintptr_t)address < extent->range.start)
        extent = mp_space_extent_at(&pool->heap.space, (uintptr_t)address);
    bool owned = extent && !(extent->state == MP_LIVE && extent->is_native);
    mp_unlock(pool);
    return owned;
}
