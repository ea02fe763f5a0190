/* Reading and resetting statistics, the limit, and the copies and fills that are counted. */
#include "os/os.h"
#include "core/thread_cache.h"

static void add_memory_figures(mp_stats *stats, mp_pool *pool) {
    const mp_slabs *slabs = &pool->slabs;
    mp_pool_collect_freed(pool);
    stats->reserved_bytes += mp_pool_reserved_bytes(pool);
    stats->cached_bytes += mp_heap_cached(&pool->heap) + slabs->count * MP_SLAB_SIZE -
                           slabs->taken_bytes - slabs->released_bytes;
}

mp_stats mp_pool_stats(mp_pool *pool) {
    mp_stats memory = {0};
    pthread_mutex_lock(&pool->lock);
    add_memory_figures(&memory, pool);
    mp_stats stats = mp_ledger_read(&pool->ledger, mp_own_tab());
    pthread_mutex_unlock(&pool->lock);
    stats.reserved_bytes = memory.reserved_bytes;
    stats.cached_bytes = memory.cached_bytes;
    return stats;
}

size_t mp_pool_count_cached(mp_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    size_t count = mp_space_count_cached(&pool->heap.space);
    pthread_mutex_unlock(&pool->lock);
    return count;
}

static bool is_on(const mp_pool *pool, const mp_backend *backend) {
    return !backend || pool->heap.space.backend == backend;
}

static void unlock_pools(const mp_backend *backend, const mp_pool *end) {
    for (mp_pool *pool = LIST_FIRST(&mp_pools); pool != end; pool = LIST_NEXT(pool, among_pools))
        if (is_on(pool, backend)) pthread_mutex_unlock(&pool->lock);
    pthread_mutex_unlock(&mp_registry_lock);
}

/* Locks the registry and a device's pools. A driver's pool may be waiting for its device, and
 * the device for a host callback that allocates, so nothing is held while waiting for one. */
static void lock_pools(const mp_backend *backend) {
    for (mp_pool *pool;; mp_os_yield()) {
        pthread_mutex_lock(&mp_registry_lock);
        LIST_FOREACH(pool, &mp_pools, among_pools) {
            if (!is_on(pool, backend)) continue;
            if (pool->heap.space.backend->demand_paged) pthread_mutex_lock(&pool->lock);
            else if (pthread_mutex_trylock(&pool->lock) != 0) break;
        }
        if (!pool) return;
        unlock_pools(backend, pool);
    }
}

/* The pools stay locked until the ledger is read, so that the figures are of one moment. */
mp_stats mp_device_stats(const mp_backend *backend) {
    mp_stats memory = {0}, stats = {0};
    mp_ledger *ledger = mp_ledger_of(backend);
    mp_pool *pool;
    lock_pools(backend);
    LIST_FOREACH(pool, &mp_pools, among_pools)
        if (is_on(pool, backend)) add_memory_figures(&memory, pool);
    if (ledger) stats = mp_ledger_read(ledger, mp_own_tab());
    unlock_pools(backend, NULL);
    stats.reserved_bytes = memory.reserved_bytes;
    stats.cached_bytes = memory.cached_bytes;
    return stats;
}

size_t mp_device_reserved_bytes(const mp_backend *backend) {
    size_t reserved = 0;
    mp_pool *pool;
    lock_pools(backend);
    LIST_FOREACH(pool, &mp_pools, among_pools)
        if (is_on(pool, backend)) reserved += mp_pool_reserved_bytes(pool);
    unlock_pools(backend, NULL);
    return reserved;
}

void mp_pool_reset_stats(mp_pool *pool) { mp_ledger_reset(&pool->ledger, mp_own_tab()); }

void mp_reset_all_stats(void) {
    mp_pool *pool;
    pthread_mutex_lock(&mp_registry_lock);
    LIST_FOREACH(pool, &mp_pools, among_pools) mp_pool_reset_stats(pool);
    mp_ledgers_reset_devices(mp_own_tab());
    pthread_mutex_unlock(&mp_registry_lock);
}

size_t mp_pool_limit(mp_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    size_t limit = pool->ledger.limit;
    pthread_mutex_unlock(&pool->lock);
    return limit;
}

void mp_pool_set_limit(mp_pool *pool, size_t limit) {
    pthread_mutex_lock(&pool->lock);
    mp_ledger_set_limit(&pool->ledger, mp_own_tab(), pool->lost_to_fork ? 0 : limit);
    pool->heap.ceiling = limit;
    /* Whoever lowers a limit wants the memory back. */
    if (mp_heap_committed(&pool->heap) > limit) mp_pool_trim_locked(pool);
    pthread_mutex_unlock(&pool->lock);
}

void mp_count_transfers(const mp_backend *backend, mp_pool *pool, size_t copies, size_t fills) {
    mp_ledger *ledger = pool ? &pool->ledger : mp_ledger_of(backend);
    mp_stats change = {.memcpy_count = copies, .memset_count = fills};
    if (ledger) mp_ledger_record(ledger, mp_own_tab(), &change);
}
