/* The steps that allocating, resizing and freeing share. Most need the pool's lock. They are
 * inlined, since each caller fixes most of their branches. */
#ifndef MP_STEPS_H
#define MP_STEPS_H

#include <string.h>

#include "core/registry.h"
#include "core/thread_cache.h"
#include "os/sanitizer.h"

/* A block that has been found, or made but not yet counted. */
typedef struct {
    char *address; /* NULL if there is none */
    size_t size;
    uint16_t *tag; /* of a slot */
    mp_block made; /* of a slot, only `reused` is set */
} block;

/* With no lock held. A NULL address is a refusal. */
static inline void report_resize(mp_pool *pool, void *address, size_t size, size_t old_size) {
    const mp_observer *observer = mp_current_observer;
    if (!observer) return;
    if (address) {
        observer->allocated(pool->heap.space.backend, address, size, old_size);
    } else {
        observer->refused(pool->heap.space.backend, size);
    }
}

static inline void report_allocation(mp_pool *pool, void *address, size_t size) {
    report_resize(pool, address, size, 0);
}

static inline void report_free(mp_pool *pool, void *address) {
    const mp_observer *observer = mp_current_observer;
    if (!MP_LIKELY(!observer)) observer->freed(pool->heap.space.backend, address);
}

/* The calling thread's cache, if it is open for this pool. Needs the pool's lock, to stay so;
 * without it the answer is only a hint. */
static MP_ALWAYS_INLINE mp_thread_cache *own_cache(mp_pool *pool) {
    mp_thread_cache *cache = mp_this_thread.cache;
    return cache && cache->shard.ledger == &pool->ledger ? cache : NULL;
}

/* Takes the pool's lock, and first gives a thread that keeps coming here a cache. The cache's large
 * block goes back to the heap, where it can merge and serve any request. */
static MP_ALWAYS_INLINE void enter(mp_pool *pool) {
    if (!own_cache(pool) && pool->finds_without_lock &&
        ++mp_this_thread.calls_without_shard >= MP_CALLS_BEFORE_SHARD)
        mp_thread_cache_attach(pool);
    mp_lock(pool);
    mp_thread_cache *cache = mp_this_thread.cache;
    if (cache && atomic_load_explicit(&cache->large, memory_order_relaxed) && own_cache(pool))
        mp_thread_cache_recall_large(pool, cache);
}

static MP_ALWAYS_INLINE void leave(mp_pool *pool, size_t bytes) {
    mp_unlock(pool);
    if (pool->heap.policy->tend) pool->heap.policy->tend(bytes, mp_this_thread.depth > 0);
}

static MP_ALWAYS_INLINE bool admits(mp_pool *pool, size_t more) {
    return MP_LIKELY(pool->ledger.limit == MP_NO_LIMIT) ||
           mp_ledger_admits(&pool->ledger, mp_own_shard(), more + pool->admitted_bytes);
}

static MP_ALWAYS_INLINE void set_size(block *found, size_t size) {
    if (found->tag) {
        *found->tag = (uint16_t)(size + 1);
    } else {
        found->made.extent->requested = size;
    }
    found->size = size;
    mp_unpoison(found->address, size);
}

static MP_ALWAYS_INLINE block take_slot(mp_pool *pool, size_t size) {
    unsigned units = mp_units_for(size);
    mp_thread_cache *cache = own_cache(pool);
    bool reused = true;
    mp_slot slot = cache && cache->counts[units]
                       ? mp_thread_cache_take_slot(cache, units)
                       : mp_slabs_take(&pool->slabs, &pool->heap, units, &reused);
    return (block){.address = slot.address, .tag = slot.tag, .made.reused = reused};
}

static MP_ALWAYS_INLINE block take_extent(mp_pool *pool, const mp_demand *demand, size_t growth) {
    size_t committed = mp_heap_committed(&pool->heap);
    pool->admitted_bytes += growth;
    mp_block made = pool->heap.policy->take(&pool->heap, demand);
    pool->admitted_bytes -= growth;
    if (!made.extent) return (block){0};
    if (demand->native) {
        pool->native_bytes += mp_length(made.extent->range);
        pool->heap.traffic.native_count++;
        pool->heap.traffic.native_reuse_count += made.reused;
    }
    if (!made.reused)
        mp_slabs_make_way(&pool->slabs, &pool->heap,
                          mp_excess(mp_heap_committed(&pool->heap), committed));
    return (block){.address = made.extent->address, .made = made};
}

static MP_ALWAYS_INLINE block try_take(mp_pool *pool, const mp_demand *demand, size_t growth) {
    if (demand->size > MP_MAX_SIZE || !(demand->native || admits(pool, growth))) return (block){0};
    bool is_small = demand->size <= MP_SMALL_MAX && demand->alignment == MP_ALIGNMENT &&
                    !demand->native && pool->heap.policy->is_local;
    block taken = is_small ? take_slot(pool, demand->size) : take_extent(pool, demand, growth);
    if (MP_LIKELY(taken.address)) set_size(&taken, demand->size);
    return taken;
}

/* Makes a block that adds `growth` to the pool's usage. The lock is dropped if the system
 * refuses at first, so that every pool can give up its cache. */
static MP_ALWAYS_INLINE block take(mp_pool *pool, const mp_demand *demand, size_t growth) {
    for (bool has_trimmed = false;; has_trimmed = true) {
        block taken = try_take(pool, demand, growth);
        if (MP_LIKELY(taken.address) || has_trimmed || demand->size > MP_MAX_SIZE) return taken;
        if (!demand->native && !admits(pool, growth)) return taken;
        mp_unlock(pool);
        mp_trim_pools(pool->heap.space.backend);
        mp_lock(pool);
    }
}

/* With no lock held. */
static MP_ALWAYS_INLINE void *prepare(mp_pool *pool, const block *taken, bool zeroed) {
    if (!zeroed || !taken->address) return taken->address;
    if (taken->tag) return memset(taken->address, 0, taken->size);
    pool->heap.policy->clear(&taken->made, taken->size);
    return taken->address;
}

/* With no lock held, for a block from the thread's cache. */
static MP_ALWAYS_INLINE void *prepare_cached(mp_pool *pool, mp_extent *extent, bool zeroed) {
    mp_unpoison(extent->address, extent->requested);
    if (zeroed) pool->heap.policy->clear(&(mp_block){.extent = extent}, extent->requested);
    return extent->address;
}

static MP_ALWAYS_INLINE void give(mp_pool *pool, const block *dead, const mp_stream *stream) {
    mp_poison(dead->address, dead->size);
    if (dead->tag) {
        mp_slot slot = {dead->address, dead->tag};
        mp_give_slot(pool, own_cache(pool), slot, mp_units_for(dead->size));
    } else {
        mp_give_block(pool, own_cache(pool), dead->made.extent, stream);
    }
}

static MP_ALWAYS_INLINE mp_status find(mp_pool *pool, void *address, block *found) {
    uintptr_t entry = mp_page_map_get(mp_page_map, address);
    mp_slab *slab = mp_slab_in(entry);
    *found = (block){.address = address};
    if (entry == MP_FREED_ENTRY) return MP_NOT_LIVE;
    if (slab) {
        if (slab->owner != &pool->slabs) return MP_FOREIGN;
        found->tag = mp_slab_live_tag(slab, address);
        if (!found->tag) return MP_NOT_LIVE;
        found->size = *found->tag - 1u;
        return MP_OK;
    }
    mp_extent *extent = pool->heap.policy->find(&pool->heap, address);
    /* To an array's allocator, what malloc gave is foreign even if it came from here. */
    if (!extent || extent->is_native) return MP_FOREIGN;
    found->made.extent = extent;
    found->size = extent->requested;
    return extent->is_idle || extent->address != address ? MP_NOT_LIVE : MP_OK;
}

static inline void count_failure(mp_pool *pool) {
    mp_ledger_record(&pool->ledger, mp_own_shard(), &(mp_stats){.failure_count = 1});
}

static MP_ALWAYS_INLINE void count_allocation(mp_pool *pool, const block *taken, bool filled) {
    mp_shard *shard = mp_own_shard();
    if (shard && taken->made.reused) {
        bool counted =
            mp_shard_enter(shard, &pool->ledger) && mp_shard_can_spend(shard, taken->size);
        if (counted) mp_shard_spend(shard, taken->size, filled);
        mp_shard_leave(shard);
        if (counted) return;
    }
    mp_ledger_record(&pool->ledger, shard,
                     &(mp_stats){.allocation_count = 1,
                                 .total_allocated = taken->size,
                                 .reuse_count = taken->made.reused,
                                 .memset_count = filled});
}

static MP_ALWAYS_INLINE void count_free(mp_pool *pool, size_t size) {
    mp_shard *shard = mp_own_shard();
    if (shard) {
        bool counted = mp_shard_enter(shard, &pool->ledger);
        if (counted) mp_shard_refund(shard, size);
        mp_shard_leave(shard);
        if (counted) return;
    }
    mp_ledger_record(&pool->ledger, shard,
                     &(mp_stats){.deallocation_count = 1, .total_deallocated = size});
}

/* Resizes a live block, and afterwards describes it as it then is. An array's change is counted.
 * The lock may be dropped meanwhile. False means that nothing has changed. */
MP_HIDDEN bool mp_resize_block(mp_pool *pool, block *found, const mp_demand *demand);

#endif
