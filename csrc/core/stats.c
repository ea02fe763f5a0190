/* Reading and resetting statistics, the limit, and the copies and fills that are counted. Reading
 * changes nothing. */
#include "core/late_frees.h"
#include "core/registry.h"
#include "core/thread_cache.h"
#include "os/os.h"

/* With the ledgers paused. */
static size_t live_native_bytes(const mp_pool *pool) {
    size_t bytes = pool->native_bytes;
    MP_FOR_EACH(mp_thread_cache, cache, &pool->thread_caches, in_pool) {
        const mp_extent *large = cache->large;
        if (large && large->is_native) bytes -= mp_length(large->range);
        for (unsigned entry = 0; entry < MP_CACHED_BLOCKS; entry++)
            if (cache->keys[entry] && cache->blocks[entry]->is_native)
                bytes -= mp_length(cache->blocks[entry]->range);
    }
    return bytes;
}

static void add_memory_figures(mp_stats *stats, const mp_pool *pool) {
    stats->reserved_bytes += mp_pool_held_bytes(pool) - live_native_bytes(pool);
    stats->cached_bytes += mp_heap_cached(&pool->heap) + mp_slabs_cached(&pool->slabs);
    MP_FOR_EACH(mp_thread_cache, cache, &pool->thread_caches, in_pool) {
        const mp_extent *large = cache->large;
        stats->cached_bytes +=
            cache->allowance - cache->room + (large ? mp_length(large->range) : 0);
    }
}

mp_stats mp_pool_stats(mp_pool *pool) {
    mp_lock(pool);
    mp_take_in_late_frees(&pool->heap);
    mp_ledgers_pause(mp_own_shard());
    mp_stats stats = mp_ledger_read(&pool->ledger, mp_own_shard());
    add_memory_figures(&stats, pool);
    mp_ledgers_resume(mp_own_shard());
    mp_unlock(pool);
    return stats;
}

mp_stats mp_pool_memory(mp_pool *pool) {
    mp_heap *heap = &pool->heap;
    if (heap->policy->is_local) return mp_pool_stats(pool);
    if (mp_try_lock(pool)) {
        mp_take_in_late_frees(heap);
        mp_unlock(pool);
    }
    size_t held = heap->last_committed;
    return (mp_stats){.reserved_bytes = held, .cached_bytes = mp_excess(held, heap->last_used)};
}

size_t mp_pool_count_cached(mp_pool *pool) {
    mp_lock(pool);
    mp_take_in_late_frees(&pool->heap);
    size_t count = pool->heap.space.cached.count;
    mp_unlock(pool);
    return count;
}

static bool is_on(const mp_pool *pool, const mp_backend *backend) {
    return !backend || pool->heap.space.backend == backend;
}

static void unlock_pools(const mp_backend *backend, const mp_pool *end) {
    MP_FOR_EACH_POOL(pool) {
        if (pool == end) break;
        if (is_on(pool, backend)) mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
}

/* A driver's pool may be waiting for its device, and the device for a host callback that
 * allocates, so nothing is held while waiting for one. */
static bool try_lock_pools(const mp_backend *backend) {
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!is_on(pool, backend)) continue;
        if (pool->heap.policy->is_local) {
            mp_lock(pool);
        } else if (!mp_try_lock(pool)) {
            unlock_pools(backend, pool);
            return false;
        }
        mp_take_in_late_frees(&pool->heap);
    }
    return true;
}

/* Locks the registry and a device's pools. */
static void lock_pools(const mp_backend *backend) {
    while (!try_lock_pools(backend))
        mp_os_yield();
}

/* The pools stay locked until the ledger is read, so that the figures are of one moment. */
mp_stats mp_device_stats(const mp_backend *backend) {
    mp_ledger *ledger = mp_ledger_of(backend);
    lock_pools(backend);
    mp_ledgers_pause(mp_own_shard());
    mp_stats stats = ledger ? mp_ledger_read(ledger, mp_own_shard()) : (mp_stats){0};
    MP_FOR_EACH_POOL(pool)
        if (is_on(pool, backend)) add_memory_figures(&stats, pool);
    mp_ledgers_resume(mp_own_shard());
    unlock_pools(backend, NULL);
    return stats;
}

/* A traced free calls this, so it must not wait for a driver's pool. */
static size_t held_bytes(const mp_backend *backend, bool with_native) {
    size_t reserved = 0;
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!is_on(pool, backend)) continue;
        if (!pool->heap.policy->is_local) {
            reserved += pool->heap.last_committed;
            continue;
        }
        mp_lock(pool);
        reserved += mp_pool_held_bytes(pool) - (with_native ? 0 : pool->native_bytes);
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
    return reserved;
}

size_t mp_device_reserved_bytes(const mp_backend *backend) {
    return held_bytes(backend, false);
}

size_t mp_device_held_bytes(const mp_backend *backend) {
    return held_bytes(backend, true);
}

size_t mp_native_bytes(void) {
    size_t bytes = 0;
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!pool->heap.policy->is_local) continue;
        mp_lock(pool);
        mp_ledgers_pause(mp_own_shard());
        bytes += live_native_bytes(pool);
        mp_ledgers_resume(mp_own_shard());
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
    return bytes;
}

static mp_traffic sum_traffic(bool resets) {
    mp_traffic sum = {0};
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!pool->heap.policy->is_local) continue;
        mp_lock(pool);
        mp_ledgers_pause(mp_own_shard());
        MP_FOR_EACH(mp_thread_cache, cache, &pool->thread_caches, in_pool)
            mp_thread_cache_hand_in_counts(cache);
        mp_ledgers_resume(mp_own_shard());
        sum.native_count += pool->heap.traffic.native_count;
        sum.native_reuse_count += pool->heap.traffic.native_reuse_count;
        sum.returned_bytes += pool->heap.traffic.returned_bytes;
        if (resets) pool->heap.traffic = (mp_traffic){0};
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
    return sum;
}

mp_traffic mp_host_traffic(void) {
    return sum_traffic(false);
}

void mp_pool_reset_stats(mp_pool *pool) {
    mp_ledger_reset(&pool->ledger, mp_own_shard());
}

void mp_reset_all_stats(void) {
    sum_traffic(true);
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool)
        mp_pool_reset_stats(pool);
    mp_ledgers_reset_devices(mp_own_shard());
    pthread_mutex_unlock(&mp_registry_lock);
}

size_t mp_pool_limit(mp_pool *pool) {
    return pool->heap.limit;
}

void mp_pool_set_limit(mp_pool *pool, size_t limit) {
    mp_lock(pool);
    if (pool->heap.policy->is_local) mp_ledger_set_limit(&pool->ledger, mp_own_shard(), limit);
    pool->heap.limit = limit;
    /* Whoever lowers a limit wants the memory back. */
    if (mp_excess(mp_pool_held_bytes(pool), pool->native_bytes) > limit)
        mp_pool_trim_locked(pool, false);
    mp_unlock(pool);
}

void mp_count_transfers(const mp_backend *backend, mp_pool *pool, size_t copies, size_t fills) {
    mp_ledger *ledger = pool ? &pool->ledger : mp_ledger_of(backend);
    mp_stats change = {.memcpy_count = copies, .memset_count = fills};
    if (ledger) mp_ledger_record(ledger, mp_own_shard(), &change);
}
