/* The steps that allocating, resizing and freeing share. Most need the pool's lock. They are
 * inlined, since each caller fixes most of their branches. */
#ifndef MP_STEPS_H
#define MP_STEPS_H

#include <string.h>

#include "core/thread_cache.h"
#include "os/sanitizer.h"

/* A block that has been found, or made but not yet counted. */
typedef struct {
    char *address; /* NULL if there is none */
    size_t size;
    uint16_t *tag; /* of a slot */
    mp_block made; /* of a slot, only `reused` is set */
} block;

/* Sequentially consistent, which also publishes the table that it points to. */
extern MP_HIDDEN _Atomic(const mp_observer *) mp_current_observer;

/* With no lock held. A NULL address is a refusal. */
static inline void report_allocation(mp_pool *pool, void *address, size_t size) {
    const mp_observer *observer = mp_current_observer;
    if (!observer) return;
    if (address)
        observer->allocated(pool->heap.space.backend, address, size);
    else
        observer->refused(pool->heap.space.backend, size);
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

/* Takes the pool's lock, and first gives a thread that keeps coming here a cache. */
static MP_ALWAYS_INLINE void enter(mp_pool *pool) {
    if (!own_cache(pool) && pool->finds_without_lock &&
        ++mp_this_thread.calls_without_shard >= MP_CALLS_BEFORE_SHARD)
        mp_thread_cache_attach(pool);
    mp_lock(pool);
}

static MP_ALWAYS_INLINE void leave_after(mp_pool *pool, mp_occasion occasion) {
    bool needs_tending = pool->heap.needs_tending;
    pool->called = true;
    mp_unlock(pool);
    if (!MP_LIKELY(!needs_tending)) pool->heap.policy->tend(pool, occasion);
}

static MP_ALWAYS_INLINE void leave(mp_pool *pool) {
    leave_after(pool, MP_ARRAY_CALL);
}

static MP_ALWAYS_INLINE bool admits(mp_pool *pool, size_t more) {
    return MP_LIKELY(pool->ledger.limit == MP_NO_LIMIT) ||
           mp_ledger_admits(&pool->ledger, mp_own_shard(), more);
}

static MP_ALWAYS_INLINE void set_size(block *found, size_t size) {
    if (found->tag)
        *found->tag = (uint16_t)(size + 1);
    else
        found->made.extent->requested = size;
    found->size = size;
    mp_unpoison(found->address, size);
}

static MP_ALWAYS_INLINE block try_take(mp_pool *pool, const mp_demand *demand) {
    block taken = {0};
    size_t committed = mp_heap_committed(&pool->heap);
    if (demand->size <= MP_SMALL_MAX && demand->alignment == MP_ALIGNMENT && !demand->native &&
        pool->heap.policy->is_local) {
        unsigned units = mp_units_for(demand->size);
        mp_thread_cache *cache = own_cache(pool);
        taken.made.reused = true;
        mp_slot slot = cache && cache->counts[units]
                           ? mp_thread_cache_take_slot(cache, units)
                           : mp_slabs_take(&pool->slabs, &pool->heap, units, &taken.made.reused);
        taken.address = slot.address;
        taken.tag = slot.tag;
    } else if ((taken.made = pool->heap.policy->take(&pool->heap, demand)).extent) {
        taken.address = taken.made.extent->address;
        if (demand->native) pool->native_bytes += mp_length(taken.made.extent->range);
        if (!taken.made.reused)
            mp_shed_slabs(pool, mp_excess(mp_heap_committed(&pool->heap), committed));
    }
    if (MP_LIKELY(taken.address)) set_size(&taken, demand->size);
    return taken;
}

/* Makes a block that adds `growth` to the pool's usage. The lock is dropped if the system
 * refuses at first, so that every pool can give up its cache. */
static MP_ALWAYS_INLINE block take(mp_pool *pool, const mp_demand *demand, size_t growth) {
    for (bool trimmed = false;
         demand->size <= MP_MAX_SIZE && (demand->native || admits(pool, growth));) {
        block taken = try_take(pool, demand);
        if (MP_LIKELY(taken.address)) return taken;
        if (trimmed) break;
        mp_unlock(pool);
        mp_trim_pools(pool->heap.space.backend);
        mp_lock(pool);
        trimmed = true;
    }
    return (block){0};
}

/* With no lock held. */
static MP_ALWAYS_INLINE void *prepare(mp_pool *pool, const block *taken, const mp_demand *demand) {
    if (taken->made.extent)
        pool->heap.policy->prepare(&taken->made, demand);
    else if (taken->address && demand->zeroed)
        memset(taken->address, 0, taken->size);
    return taken->address;
}

static MP_ALWAYS_INLINE void give(mp_pool *pool, const block *dead, const mp_stream *stream) {
    mp_poison(dead->address, dead->size);
    if (dead->tag)
        mp_give_slot(pool, own_cache(pool), (mp_slot){dead->address, dead->tag},
                     mp_units_for(dead->size));
    else
        mp_give_block(pool, own_cache(pool), dead->made.extent, stream);
}

static MP_ALWAYS_INLINE mp_status find(mp_pool *pool, void *address, block *found) {
    mp_slab *slab = mp_slab_of(address);
    *found = (block){.address = address};
    if (slab) {
        if (slab->owner != &pool->slabs) return MP_FOREIGN;
        if (!(found->tag = mp_slab_live_tag(slab, address))) return MP_NOT_LIVE;
        found->size = *found->tag - 1u;
        return MP_OK;
    }
    mp_extent *extent = found->made.extent = pool->heap.policy->find(&pool->heap, address);
    /* To an array's allocator, what malloc gave is foreign even if it came from here. */
    if (!extent || extent->is_native) return MP_FOREIGN;
    found->size = extent->requested;
    return found->size == MP_SET_ASIDE || extent->address != address ? MP_NOT_LIVE : MP_OK;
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

/* Resizes `old` without copying, or else makes `taken` to replace it. False if neither can be done.
 */
MP_HIDDEN bool mp_resize_or_take(mp_pool *pool, block *old, block *taken, const mp_demand *demand);

/* Copies a block into a new one and frees it, dropping the lock meanwhile. */
static inline void replace(mp_pool *pool, block *old, const block *taken, const mp_demand *demand) {
    size_t kept = mp_min(old->size, taken->size), uncounted = demand->native ? 0 : old->size;
    pool->uncounted_bytes += uncounted;
    mp_unlock(pool);
    prepare(pool, taken, demand);
    if (old->tag || taken->tag)
        memcpy(taken->address, old->address, kept);
    else
        pool->heap.policy->copy(&taken->made, old->made.extent, kept);
    mp_lock(pool);
    pool->uncounted_bytes -= uncounted;
    give(pool, old, NULL);
}

#endif
