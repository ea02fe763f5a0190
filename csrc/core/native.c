/* Blocks for malloc's callers. They come from the same heap and thread caches as arrays. */
#include "core/steps.h"

static mp_extent *extent_of(const void *address) {
    return (mp_extent *)mp_page_map_get(mp_page_map, address);
}

/* An extension may take over an array's data and give it to `free`, which works under NumPy's own
 * allocator. Returns the pool of such a block, or NULL for a native one. */
static mp_pool *pool_of_array(const void *address) {
    const mp_slab *slab = mp_slab_of(address);
    const mp_extent *extent = slab ? slab->extent : extent_of(address);
    return extent->is_native ? NULL : (mp_pool *)((char *)extent->heap - offsetof(mp_pool, heap));
}

static block block_at(void *address) {
    mp_extent *extent = extent_of(address);
    return (block){.address = address, .size = extent->requested, .made.extent = extent};
}

static void *report_native_allocation(void *address, size_t size) {
    const mp_observer *observer = mp_current_observer;
    if (observer && observer->native_allocated && address)
        observer->native_allocated(address, size);
    return address;
}

static void report_native_free(void *address) {
    const mp_observer *observer = mp_current_observer;
    if (observer && observer->native_freed) observer->native_freed(address);
}

/* A hook on a system call, a handler of fork, or a driver may use malloc under a pool's lock. */
static bool is_inside_a_pool(void) {
    return mp_this_thread.locks_held;
}

static void *take_from_thread(mp_pool *pool, size_t size, bool zeroed) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!cache) return NULL;
    mp_extent *extent = mp_shard_enter(&cache->shard, &pool->ledger)
                            ? mp_thread_cache_take_block(cache, size, true)
                            : NULL;
    mp_shard_leave(&cache->shard);
    if (!extent) return NULL;
    mp_unpoison(extent->address, size);
    return zeroed ? memset(extent->address, 0, size) : extent->address;
}

void *mp_native_alloc(mp_pool *pool, size_t size, size_t alignment, bool zeroed) {
    if (is_inside_a_pool() || alignment > MP_MAX_ALIGNMENT) return NULL;
    void *address = size <= MP_MEDIUM_MAX && alignment <= MP_ALIGNMENT
                        ? take_from_thread(pool, size, zeroed)
                        : NULL;
    if (!address) {
        mp_demand demand = {size, mp_max(alignment, MP_ALIGNMENT), .zeroed = zeroed,
                            .native = true};
        enter(pool);
        block taken = take(pool, &demand, 0);
        leave_after(pool, MP_NATIVE_ALLOCATION);
        address = prepare(pool, &taken, &demand);
    }
    return report_native_allocation(address, size);
}

static bool give_to_thread(mp_pool *pool, const block *dead) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!cache || !mp_is_cacheable(dead->made.extent)) return false;
    mp_poison(dead->address, dead->size);
    bool kept = mp_shard_enter(&cache->shard, &pool->ledger) &&
                mp_thread_cache_keep_block(cache, dead->made.extent);
    mp_shard_leave(&cache->shard);
    return kept;
}

static void free_now(mp_pool *pool, void *address) {
    mp_pool *array_pool = pool_of_array(address);
    if (array_pool) {
        mp_free(array_pool, address);
        return;
    }
    report_native_free(address);
    block dead = block_at(address);
    if (give_to_thread(pool, &dead)) return;
    mp_lock(pool);
    give(pool, &dead, NULL);
    leave_after(pool, MP_NATIVE_FREE);
}

void mp_native_free(mp_pool *pool, void *address) {
    void *next = mp_this_thread.deferred_frees;
    if (is_inside_a_pool()) {
        mp_unpoison(address, sizeof next); /* An array may be shorter, but its slot is not. */
        *(void **)address = next;
        mp_this_thread.deferred_frees = address;
        return;
    }
    for (mp_this_thread.deferred_frees = NULL;; address = next, next = *(void **)next) {
        free_now(pool, address);
        if (!next) return;
    }
}

bool mp_native_resize(mp_pool *pool, void **address, size_t size) {
    if (is_inside_a_pool()) return false;
    mp_pool *array_pool = pool_of_array(*address);
    if (array_pool) return mp_resize(array_pool, address, size) == MP_OK;
    report_native_free(*address);
    block old = block_at(*address), taken = {0};
    mp_demand demand = {size, MP_ALIGNMENT, .native = true, .grown = size > old.size};
    enter(pool);
    bool resized = mp_resize_or_take(pool, &old, &taken, &demand);
    if (taken.address) replace(pool, &old, &taken, &demand);
    leave_after(pool, MP_NATIVE_ALLOCATION);
    const block *now = taken.address ? &taken : &old;
    *address = report_native_allocation(now->address, now->size);
    return resized;
}

void mp_native_trim(mp_pool *pool) {
    if (!is_inside_a_pool()) mp_pool_trim(pool);
}

size_t mp_native_size(const void *address) {
    mp_slab *slab = mp_slab_of(address);
    return slab ? *mp_slab_live_tag(slab, address) - 1u : extent_of(address)->requested;
}
